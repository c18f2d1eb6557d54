"""Augmentation. All of it acts on pixels, before the DCT."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from PIL import Image
from timm.data.random_erasing import RandomErasing
from timm.data.transforms_factory import transforms_imagenet_train
from torch import Tensor
from torchvision.transforms import v2

from ...frontend.spec import InputSpec
from ...models.transform import pixel_size


@dataclass(frozen=True)
class Augmentation:
    area: float  # the least share of the picture that a crop keeps
    flip: bool = False
    strong: bool = False  # DeiT's: RandAugment, colour jitter, random erasing, and mixup or CutMix

    def of_picture(self, spec: InputSpec) -> Callable[[Image.Image], Tensor]:
        """To uint8 [3, height, width]. Its rounding to 8 bits is the noise that `frontend/grain.py` stands in for."""
        transform = transforms_imagenet_train(
            pixel_size(spec),
            scale=(self.area, 1),
            hflip=0.5 * self.flip,
            color_jitter=0.4 * self.strong,
            force_color_jitter=True,
            auto_augment="rand-m9-mstd0.5-inc1" if self.strong else None,
            interpolation=spec.filter,
            normalize=False,
        )
        return cast(Callable[[Image.Image], Tensor], transform)

    def of_batch(self, images: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
        """Normalised [batch, 3, height, width], on the device. Mixed labels come back as probabilities."""
        if not self.strong:
            return images, labels
        images = RandomErasing(0.25, mode="pixel")(images)
        mix = v2.RandomChoice([v2.MixUp(alpha=0.8, num_classes=classes), v2.CutMix(alpha=1.0, num_classes=classes)])
        return mix(images, labels)
