"""Small seeded timm networks, in place of those that users have fine-tuned."""

import timm
import torch
from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from timm.models.swin_transformer import _cfg, _create_swin_transformer
from timm.models.vision_transformer import _create_vision_transformer

CLASSES = ["blue", "grün", "red"]
SWIN, VIT, EDGES = "small_test_swin", "small_test_vit", "small_test_edges"
default_cfgs = generate_default_cfgs(
    {
        SWIN: _cfg(input_size=(3, 64, 64)),
        VIT: _cfg(input_size=(3, 64, 64), classifier="head"),
        EDGES: _cfg(input_size=(3, 64, 64), classifier="head", first_conv=None, fixed_input_size=False),
    }
)


@register_model
def small_test_swin(pretrained=False, **options):
    shape = {"embed_dim": 32, "depths": (2, 1), "num_heads": (1, 2), "window_size": 8}
    return _create_swin_transformer(SWIN, pretrained, **shape | options)


@register_model
def small_test_vit(pretrained=False, **options):
    return _create_vision_transformer(VIT, pretrained, **{"embed_dim": 32, "depth": 2, "num_heads": 2} | options)


class Edges(torch.nn.Module):
    """Scores the share of neighbouring pixels that are equal, which rounding to 8 bits decides."""

    num_features = 1

    def __init__(self, num_classes, in_chans):
        super().__init__()
        self.num_classes, self.head = num_classes, torch.nn.Linear(1, num_classes)
        self.register_buffer("tolerance", torch.tensor(1e-4))

    def forward(self, x):
        return self.head(((x[..., 1:] - x[..., :-1]).abs() < self.tolerance).float().flatten(1).mean(1, keepdim=True))


@register_model
def small_test_edges(pretrained=False, **options):
    return build_model_with_cfg(Edges, EDGES, pretrained, **options)


def fine_detail():
    network = timm.create_model(EDGES, num_classes=1).eval().requires_grad_(False)
    network.head.load_state_dict({"weight": torch.tensor([[-8.0]]), "bias": torch.ones(1)})
    return network


def fine_tuned(name, **options):
    torch.manual_seed(0)
    network = timm.create_model(name, **{"num_classes": len(CLASSES)} | options).eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    return network
