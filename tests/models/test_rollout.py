import pytest
import torch
from timm.models.swin_transformer import SwinTransformer
from tiny import SHAPE, SPEC

from dcformer.models.architecture import BadArchitecture
from dcformer.models.build import build, classifier_preset
from dcformer.models.options import ArchitectureOptions, configure
from dcformer.models.presets import PRESETS
from dcformer.models.rollout import rollout
from dcformer.models.transform import to_coefficients
from dcformer.models.weights.convert import from_timm
from dcformer.models.weights.load import normalised


def as_matrix(block, weights, side):
    """A timm block's attention [windows, query, key] between all tokens of its grid."""
    (window, _), (shift, _) = block.window_size, block.shift_size
    places = torch.arange(side**2).reshape(side, side).roll((-shift, -shift), (0, 1))
    places = places.reshape(side // window, window, -1, window).transpose(1, 2).reshape(-1, window**2)
    return torch.zeros(side**2, side**2).index_put((places[:, :, None], places[:, None]), weights)


@pytest.mark.parametrize(("plain", "stage"), [(True, 1), (False, 0)])
def test_rollout_is_the_product_of_timms_own_attention_matrices(plain, stage):
    torch.manual_seed(0)
    shape = {"embed_dim": SHAPE.width, "depths": SHAPE.depths, "num_heads": SHAPE.heads}
    rgb, pixels = SwinTransformer(64, num_classes=10, window_size=4, **shape).eval(), 255 * torch.rand(1, 3, 64, 64)
    for parameter in rgb.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    blocks, weights, side = rgb.layers[stage].blocks, [], 16 >> stage
    for block in blocks:
        block.attn.fused_attn = False
        block.attn.softmax.register_forward_hook(lambda _, inputs, output: weights.append(output))
    expected = rgb(normalised(pixels, SPEC))[0]
    gradients = torch.autograd.grad(expected.max() - expected.mean(), weights)
    product = torch.eye(side**2)
    for block, each, gradient in zip(blocks, weights, gradients, strict=True):
        product = product + as_matrix(block, (each if plain else (each * gradient).relu()).mean(1), side) @ product

    logits, shares = rollout(from_timm(rgb.state_dict(), SPEC, SHAPE), to_coefficients(pixels, SPEC)[0], plain)
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(shares.flatten(), product.sum(0) / product.sum(), atol=0, rtol=1e-5)
    assert shares.max() > 1.001 * shares.min()


@pytest.mark.parametrize(
    ("name", "side"), [("dcformer-swin-t", 8), ("dcformer-vit-b", 4), ("dcformer-nat-t", 8), ("densedct-focal-t", 8)]
)
def test_every_backbone_gives_a_map(name, side):
    model = build(
        configure(PRESETS[name].architecture, ArchitectureOptions(size=128, width=64, depths=(1, 1, 1, 1))), 3
    ).eval()
    _, shares = rollout(model.requires_grad_(False), 50 * torch.randn(model.spec.shape))
    assert shares.shape == (side, side) and shares.min() >= 0 and shares.std() > 0


def test_a_network_with_no_attention_of_ours_is_refused():
    model = build(classifier_preset("timm/test_resnet").architecture, 3)
    with pytest.raises(BadArchitecture, match="kept whole"):
        rollout(model, torch.zeros(model.spec.shape))
