"""Where a preset's weights come from, and what it costs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pretrained:
    """RGB weights on the Hugging Face hub. The checksum ties shipped scales to the weights that they were made for."""

    repository: str
    sha256: str | None = None  # None: it is not checked
    revision: str | None = None  # the commit, so that a later upload changes nothing; None: the newest


@dataclass(frozen=True)
class Cost:
    parameters: float  # millions
    gflops: float  # multiply-adds for one image, as both papers count them


SWIN_T_WEIGHTS = Pretrained(
    "timm/swin_tiny_patch4_window7_224.ms_in1k",
    "fb01861f793143135fa0d6cd97b1631e4b33eaa3ee162bbea9e62de1c76ebac1",
    "4cc3a7275b50b53a7bec45f32c236ebe64227cff",
)
SWIN_S_WEIGHTS = Pretrained("timm/swin_small_patch4_window7_224.ms_in1k")
SWIN_B_WEIGHTS = Pretrained("timm/swin_base_patch4_window7_224.ms_in1k")
VIT_B_WEIGHTS = Pretrained(
    "google/vit-base-patch16-224",
    "1cea07110a4a47edc51420b2dda6f3b8b58e7256e8f44b4ea6aa9696162ccb5d",
    "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
)
