"""DETR from coefficients to scores and boxes, as `runtime/tasks/detect.py` takes them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...frontend.spec import InputSpec
from .convert import mean_block
from .preset import DetrShape
from .resnet import ResNet, inside
from .transformer import HIDDEN_KEY, DecoderLayer, EncoderLayer, Positions


class Detr(nn.Module):
    mean: Tensor

    def __init__(self, spec: InputSpec, shape: DetrShape, classes: int) -> None:
        super().__init__()
        (scale,) = spec.scales
        self.spec = spec
        self.register_buffer("mean", torch.from_numpy(mean_block(spec)))
        self.stem = nn.Conv2d(len(scale.selection), shape.width, 4)
        self.backbone = ResNet(shape)
        self.projection = nn.Conv2d(self.backbone.features, shape.hidden, 1)
        self.positions = Positions(shape.hidden)
        self.encoder = nn.ModuleList(EncoderLayer(shape.hidden, shape.feed_forward) for _ in range(shape.layers))
        self.decoder = nn.ModuleList(DecoderLayer(shape.hidden, shape.feed_forward) for _ in range(shape.layers))
        self.queries = nn.Parameter(torch.randn(shape.queries, shape.hidden))
        self.norm = nn.LayerNorm(shape.hidden)
        self.classes = nn.Linear(shape.hidden, classes + 1)  # the last is "no object"
        self.box = nn.ModuleList(nn.Linear(shape.hidden, size) for size in (shape.hidden, shape.hidden, 4))

    def forward(self, coefficients: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        x = (coefficients - self.mean).permute(0, 3, 1, 2)
        mask = inside(x, size)
        return self.answer(*self.backbone(self.stem(functional.pad(x * mask, (2, 1, 2, 1))), mask))

    def answer(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        memory = self.projection(features).flatten(2).transpose(1, 2)  # [batch, tokens, hidden]
        at, bias = self.positions(mask), (1 - mask.flatten(2))[:, :, None] * HIDDEN_KEY
        for layer in self.encoder:
            memory = layer(memory, at, bias)
        x = memory.new_zeros(memory.shape[0], *self.queries.shape)
        for layer in self.decoder:
            x = layer(x, self.queries, memory, at, bias)
        x = self.norm(x)
        first, second, last = self.box
        box = last(second(first(x).relu()).relu()).sigmoid()
        centre, reach = box[..., :2], box[..., 2:] / 2
        return self.classes(x).softmax(-1)[..., :-1], torch.cat([centre - reach, centre + reach], -1)
