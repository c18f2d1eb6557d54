"""The whole detector. Its trunk is the backbone and the feature pyramid, and its finder turns those into objects."""

from collections.abc import Sequence

import torch
from pydantic import TypeAdapter, ValidationError
from timm.layers.norm import LayerNorm2d
from torch import Tensor, nn
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool

from ..build import build
from ..dcformer import DCFormer
from ..weights.errors import BadCheckpoint
from ..weights.trained import Trained
from .design import Design
from .finder import Finder
from .proposals import Voter


class Trunk(nn.Module):
    def __init__(self, design: Design, drop_path: float) -> None:
        super().__init__()
        backbone = build(design.architecture, 0, drop_path)
        assert isinstance(backbone, DCFormer)
        self.backbone = backbone
        self.norms = nn.ModuleList([*map(LayerNorm2d, backbone.widths[:-1]), nn.Identity()])  # the last has its own
        self.pyramid = FeaturePyramidNetwork(list(backbone.widths), design.heads.width, LastLevelMaxPool())
        self.voter = Voter(design.heads.width)

    def forward(self, coefficients: Tensor) -> tuple[Tensor, ...]:
        """Four levels of features, then five of votes, each [batch, rows, columns, channels]."""
        stages = zip(self.norms, self.backbone.stage_maps(coefficients), strict=True)
        levels = list(self.pyramid({str(level): norm(x) for level, (norm, x) in enumerate(stages)}).values())
        return *(level.permute(0, 2, 3, 1) for level in levels[:-1]), *self.voter.votes(levels)


class Rcnn(nn.Module):
    def __init__(self, design: Design, classes: int, drop_path: float = 0) -> None:
        super().__init__()
        self.design, self.spec = design, design.architecture.spec
        self.trunk = Trunk(design, drop_path)
        self.finder = Finder(design.heads, classes, design.stride, design.block)
        self.outputs = ("scores", "boxes", "masks")[: 3 if design.heads.masks else 2]

    def forward(self, coefficients: Tensor, size: Tensor) -> tuple[Tensor, ...]:
        """The inputs and `outputs` that `runtime/detector.py` describes, with a mask for every detection."""
        return self.finder(self.trunk(coefficients), size, torch.zeros(1, 1, device=size.device))

    def trained(self, preset: str, labels: Sequence[str], indices: Sequence[int], provenance: str) -> Trained:
        description = TypeAdapter(Design).dump_python(self.design, mode="json")
        return Trained(preset, "detect", description, labels, self.state_dict(), provenance, indices)

    @classmethod
    def of(cls, trained: Trained) -> "Rcnn":
        try:
            model = cls(TypeAdapter(Design).validate_python(trained.description), len(trained.labels))
            model.load_state_dict(trained.state)
        except (ValidationError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise BadCheckpoint(f"the weights do not fit their description: {cause}") from error
        return model.eval()
