"""A classifier with its losses (equation 12). The decoder and the perceptual network exist only here."""

from typing import Self

import timm
import torch
from safetensors.torch import load_file
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional

from ...models.classifier import Classifier
from ...models.decoder import Decoder
from ...models.transform import to_coefficients
from ...models.weights.published import DownloadFailed, download
from ...models.weights.sources import Pretrained
from .augment import Augmentation

ALPHA, BETA = 0.1, 0.01
SMOOTHING = 0.1
PERCEPTUAL_WEIGHTS = Pretrained(
    "timm/resnet18.a1_in1k",
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
)


class Perceptual(nn.Module):
    """The distance between two pictures in the first two stages of a fixed ImageNet ResNet-18."""

    def __init__(self) -> None:
        super().__init__()
        try:
            weights = load_file(download(PERCEPTUAL_WEIGHTS))
        except DownloadFailed as error:
            cause = str(error).split(";")[0]
            raise DownloadFailed(f"{cause}; the perceptual loss needs it, and --recipe no-decoder does not") from error
        self.stages = timm.create_model("resnet18", features_only=True, out_indices=(1, 2))
        self.stages.load_state_dict({name: weights[name] for name in self.stages.state_dict()})
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)  # its batch norms keep ImageNet's statistics

    def forward(self, made: Tensor, real: Tensor) -> Tensor:
        pairs = zip(self.stages(made), self.stages(real), strict=True)
        return torch.stack([functional.mse_loss(*pair) for pair in pairs]).mean()


class Objective(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, model: Classifier, augmentation: Augmentation, reconstructs: bool) -> None:
        super().__init__()
        self.model, self.augmentation = model, augmentation
        self.decoder = Decoder(model.features) if reconstructs else None
        self.perceptual = Perceptual() if reconstructs else None
        for name, values in ("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD):
            self.register_buffer(name, 255 * torch.tensor(values)[:, None, None], persistent=False)

    def forward(self, pixels: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """`pixels` are uint8 [batch, 3, height, width]."""
        images, targets = self.augmentation.of_batch((pixels - self.mean) / self.std, labels, self.model.classes)
        coefficients = to_coefficients(images * self.std + self.mean, self.model.spec)
        if self.decoder is None or self.perceptual is None:
            return {"cross-entropy": _cross_entropy(self.model(coefficients), targets)}
        logits, features = self.model.with_features(coefficients)
        made = self.decoder(features, images.shape[2:])
        return {
            "cross-entropy": _cross_entropy(logits, targets),
            "reconstruction": ALPHA * functional.mse_loss(made, images),
            "perceptual": BETA * self.perceptual(made, images),
        }


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), targets, label_smoothing=SMOOTHING)
