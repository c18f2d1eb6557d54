"""The papers' equations and sizes."""

import json
import math

import pytest
import torch
import torch.nn.functional as F
from typer.testing import CliRunner

from dcformer.cli.main import app
from dcformer.models.architecture import Architecture, BadArchitecture
from dcformer.models.build import build, count_cost
from dcformer.models.decoder import Decoder
from dcformer.models.fronts import build_front, patchify, unpatchify
from dcformer.models.options import ArchitectureOptions, configure
from dcformer.models.presets import FROM_SCRATCH, PRESETS, Preset
from dcformer.models.transform import pixel_size, to_coefficients
from dcformer.models.weights.convert import folded
from dcformer.models.weights.load import normalised

ZIGZAG = [0, 1, 8, 16, 9, 2, 3, 10, 17, 24, 32, 25, 18, 11, 4, 5]  # as in the JPEG standard's figure A.6


def paper(preset="dcformer-swin-t", **options):
    return configure(PRESETS[preset].architecture, ArchitectureOptions(**options), scratch=True)


def crops(spec):
    return 255 * torch.rand(2, 3, *pixel_size(spec), generator=torch.Generator().manual_seed(0))


def front_of(architecture):
    """The front's output for `crops`, as [batch, rows, columns, planes, points]."""
    spec = architecture.spec
    return build_front(architecture)[0](to_coefficients(crops(spec), spec)).unflatten(-1, (3, -1))


@pytest.mark.parametrize("name", [name for name, preset in PRESETS.items() if isinstance(preset, Preset)][1:])
def test_the_listed_cost_is_the_counted_one(name):
    preset = PRESETS[name]
    assert count_cost(preset.architecture) == preset.cost
    if name in FROM_SCRATCH:
        from_scratch = preset.cost if paper(name) == preset.architecture else count_cost(paper(name))
        assert from_scratch.gflops == FROM_SCRATCH[name]


def test_swin_s_at_256_pixels_has_the_papers_cost():
    """Its 2.7 is about what is left without attention's own two products."""
    stages = (32, 96, 2), (16, 192, 2), (8, 384, 18), (4, 768, 2)
    attention = sum(2 * side**2 * min(side, 8) ** 2 * width * depth for side, width, depth in stages) / 1e9
    assert FROM_SCRATCH["dcformer-swin-s"] - attention == pytest.approx(2.7, abs=0.1)


def test_the_command_counts_other_inputs():
    """τ=1 leaves as many tokens as τ=2 does of twice the size."""
    said = (
        CliRunner().invoke(app, ["models", "dcformer-swin-t", "--json", *words])
        for words in (["--tau", "1"], ["--size", "512"])
    )
    first, second = (json.loads(each.stdout)["models"][0]["gflops_from_scratch"] for each in said)
    assert [first, second] == pytest.approx([4 * FROM_SCRATCH["dcformer-swin-t"]] * 2, rel=0.01)


@pytest.mark.parametrize(
    ("size", "block", "tau", "tokens"),
    [(256, 8, 1, 64), (256, 8, 2, 32), (256, 8, 4, 16), (384, 8, 2, 48), (512, 16, 2, 64), (384, 12, 2, 48)],
)
def test_size_and_tau_set_the_tokens_whatever_the_block(size, block, tau, tokens):
    architecture = paper(size=size, block=block, tau=tau)
    assert architecture.tokens == (tokens, tokens)
    assert architecture.spec.shape == (size // block, size // block, 3 * (block // tau) ** 2)
    assert Architecture.from_json(architecture.to_json()) == architecture


def test_each_fixed_compression_is_its_equation():
    def points(compression, tau=2):
        return tau * front_of(paper(size=64, compression=compression, tau=tau, embedding=False))

    blocks = points("square", tau=1).unflatten(-1, (8, 8))
    torch.testing.assert_close(points("zigzag"), blocks.flatten(-2)[..., ZIGZAG], atol=1e-4, rtol=0)
    torch.testing.assert_close(points("square"), blocks[..., :4, :4].flatten(-2), atol=1e-4, rtol=0)
    pooled = F.avg_pool2d(blocks.flatten(0, 2), 2).reshape(2, 8, 8, 3, 16)
    torch.testing.assert_close(points("average"), pooled, atol=1e-4, rtol=0)


def test_soft_selection_is_cross_attention():
    architecture = paper(size=64, compression="attention", embedding=False)
    front, x = build_front(architecture)[0], 50 * torch.randn(1, 2, 2, 192)
    points = front.expand(x[0, 1, 0].reshape(3, 64).T * front.gain) + front.positions
    q, k, v = (
        part.unflatten(1, (4, -1)).transpose(0, 1) for part in (front.query_table, *front.kv(points).chunk(2, 1))
    )
    expected = front.proj(F.scaled_dot_product_attention(q, k, v).transpose(0, 1).flatten(1))
    torch.testing.assert_close(front(x)[0, 1, 0], expected.T.flatten(), atol=1e-4, rtol=0)


def test_the_frequency_embedding_is_equation_5():
    added = front_of(paper(size=64)) - front_of(paper(size=64, embedding=False))
    expected = torch.tensor([[math.sin(j / 10000 ** (k / 3)) for j in range(16)] for k in range(3)])
    torch.testing.assert_close(added, expected.expand_as(added), atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{"domain": "rgb"}, {"domain": "rgb", "tau": 1}, {"domain": "idct", "tau": 1}])
def test_with_nothing_dropped_the_inverse_dct_gives_the_pixels(options):
    architecture = paper(size=64, **options)
    found = unpatchify(front_of(architecture).flatten(3), architecture.side)
    assert found.shape[-1] == 64 // architecture.front.tau
    torch.testing.assert_close(found, normalised(crops(architecture.spec), architecture.spec), atol=1e-3, rtol=0)


def test_unpatchify_puts_each_block_in_its_place():
    x = torch.randn(1, 2, 3, 48)
    assert torch.equal(unpatchify(x, 4)[0, :, 4:, 8:].flatten(), x[0, 1, 2])
    assert torch.equal(patchify(unpatchify(x, 4), 4), x)


@pytest.mark.parametrize(
    "options",
    [
        *({"compression": each} for each in ("zigzag", "square", "average")),
        *({"domain": each} for each in ("rgb", "idct")),
        {"selection": ((0, 0, 0), (2, 1, 3), (0, 7, 7))},
    ],
    ids=str,
)
def test_a_linear_front_folds_into_the_stem(options):
    model = build(paper(size=64, width=16, depths=(1, 1), **options), 5).eval()
    x, plain = to_coefficients(crops(model.spec), model.spec), folded(model)
    assert plain.architecture.front is None
    torch.testing.assert_close(plain(x), model(x), atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["densedct-swin-t", "densedct-focal-t"])
def test_densedct_joins_two_scales_and_has_no_embedding(name):
    spec = PRESETS[name].spec
    assert [(each.block * each.grid[0], len(each.selection)) for each in spec.scales] == [(448, 24), (336, 30)]
    model = build(paper(name, depths=(1,)), 10)
    assert to_coefficients(crops(spec), spec).shape == (2, 56, 56, 54)
    assert not [*model.stem.parameters(), *model.stem_norm.parameters()] and [*model.front.attention.parameters()]


def test_the_decoder_has_eight_layers_and_reaches_the_image():
    decoder, sides = Decoder(8), []
    layers = [each for each in decoder.modules() if isinstance(each, torch.nn.Conv2d)]
    for layer in layers:
        layer.register_forward_hook(lambda _, inputs, output: sides.append(output.shape[-1]))
    assert decoder(torch.zeros(1, 8, 2, 2), (128, 128)).shape == (1, 3, 128, 128)
    assert sides == [2, 2, 8, 8, 32, 32, 128, 128] and {each.kernel_size for each in layers} == {(3, 3)}


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        ({"size": 200}, "multiple of 64"),
        ({"tau": 3}, "one of 1, 2, 4"),
        ({"block": 6, "tau": 4, "size": 384}, "that --tau 4 divides"),
        ({"domain": "rgb", "compression": "zigzag"}, "needs --domain frequency"),
        ({"backbone": "resnet50"}, "timm/NAME"),
        ({"preset": "densedct-swin-t", "tau": 2}, "DenseDCT has no"),
    ],
)
def test_an_impossible_architecture_says_why(options, saying):
    with pytest.raises(BadArchitecture, match=saying):
        paper(**options)
