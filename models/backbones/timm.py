"""A whole timm network behind the front: on RGB as a baseline, or on the frequency map as an ablation."""

import math
from typing import Any

import timm
from timm.models.resnet import ResNet
from torch import Tensor, nn

from ...frontend.dct import RGB_TO_YCBCR
from ..architecture import Architecture, BadArchitecture, TimmShape
from ..classifier import Classifier
from ..fronts import unpatchify

LUMA: list[float] = RGB_TO_YCBCR[0].tolist()


def timm_config(name: str) -> dict[str, Any]:
    """How timm feeds a model, and where its weights are."""
    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError as error:  # a tag that the model does not have
        raise BadArchitecture(f"timm has no {name!r}: {error}") from error
    if config is None:
        raise BadArchitecture(f"timm has no model named {name!r}; timm.list_models() gives those that it has")
    return config.to_dict()


def to_grey(images: Tensor) -> Tensor:
    """Pillow's mode L, of [batch, 3, height, width]. It commutes with a normalisation that treats the planes alike."""
    return (images * images.new_tensor(LUMA)[:, None, None]).sum(1, keepdim=True)


class TimmClassifier(Classifier):
    def __init__(self, architecture: Architecture, classes: int, drop_path: float = 0) -> None:
        super().__init__(architecture, classes)
        shape = architecture.shape
        assert isinstance(shape, TimmShape)
        self.name = shape.name
        self._arguments: dict[str, Any] = {"in_chans": self.planes} | shape.arguments | {"num_classes": classes}
        if timm_config(shape.name)["fixed_input_size"]:
            self._arguments["img_size"] = self.spec.shape[0] * architecture.side
        try:
            self.backbone: Any = self._create(self.name, drop_path_rate=drop_path or None)
        except TypeError:  # it has no stochastic depth
            self.backbone = self._create(self.name)
        self.features = self.backbone.num_features

    def _create(self, name: str, **options: Any) -> nn.Module:
        network = timm.create_model(name, **self._arguments | options)
        if isinstance(network, ResNet) and self.planes != 3:  # blocks are as coarse as its stem's output
            network.conv1 = nn.Conv2d(self.planes, network.get_parameter("bn1.bias").numel(), 1, bias=False)
            network.maxpool = nn.Identity()  # pyright: ignore[reportAttributeAccessIssue]
        return network

    def load_published(self, name: str) -> None:
        """timm adapts them to this size and these planes. The head stays as it is."""
        head = {key: tensor.clone() for key, tensor in self.head.state_dict().items()}
        self.backbone.load_state_dict(self._create(name, pretrained=True).state_dict())
        self.head.load_state_dict(head)

    @property
    def head(self) -> nn.Module:  # pyright: ignore[reportIncompatibleVariableOverride]
        head = self.backbone.get_classifier()
        return head if isinstance(head, nn.Module) else nn.ModuleList(head)  # a distilled model has two

    def _images(self, coefficients: Tensor) -> Tensor:
        images = unpatchify(self.front(coefficients), self.architecture.side)
        return images if self._arguments["in_chans"] == self.planes else to_grey(images)

    def forward(self, coefficients: Tensor) -> Tensor:
        return self.backbone(self._images(coefficients))

    def with_features(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        last = x = self.backbone.forward_features(self._images(coefficients))
        if x.ndim == 3:  # tokens, the class's first
            side = math.isqrt(x.shape[1] - getattr(self.backbone, "num_prefix_tokens", 0))
            x = x[:, -(side**2) :].unflatten(1, (side, side))
        return self.backbone.forward_head(last), x if x.shape[1] == self.features else x.permute(0, 3, 1, 2)
