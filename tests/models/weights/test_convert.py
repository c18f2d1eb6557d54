import numpy as np
import pytest
import timm
import torch
from timm.models.swin_transformer import SwinTransformer
from tiny import SHAPE, SPEC

from dcformer.models.dcformer import BlockTransform
from dcformer.models.presets import PRESETS
from dcformer.models.weights.arrays import fold_stem, resized
from dcformer.models.weights.convert import from_timm, with_window
from dcformer.models.weights.pretrained import imagenet_labels, pretrained
from dcformer.models.weights.published import imagenet_1k_labels

pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def no_grad():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def normalised(pixels, spec):
    return ((pixels / 255 - torch.tensor(spec.mean)) / torch.tensor(spec.std)).permute(0, 3, 1, 2)


def timm_swin(size, window):
    shape = {"embed_dim": SHAPE.width, "depths": SHAPE.depths, "num_heads": SHAPE.heads}
    model = SwinTransformer(size, num_classes=10, window_size=window, **shape).eval()
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return model


def test_the_folded_stem_equals_the_rgb_stem():
    rgb = torch.nn.Conv2d(3, 96, 4, stride=4)
    pixels = torch.rand(2, 64, 64, 3) * 255
    weight, bias = map(torch.from_numpy, fold_stem(rgb.weight.numpy(), rgb.bias.numpy(), SPEC))
    found = BlockTransform(SPEC, side=4)(pixels) @ weight.T + bias
    torch.testing.assert_close(found, rgb(normalised(pixels, SPEC)).permute(0, 2, 3, 1), atol=1e-4, rtol=0)


def test_gathers_give_what_timms_rolls_and_masks_give():
    rgb, pixels = timm_swin(64, 4), torch.rand(3, 64, 64, 3) * 255
    found = from_timm(rgb.state_dict(), SPEC, SHAPE)(BlockTransform(SPEC, side=4)(pixels))
    torch.testing.assert_close(found, rgb(normalised(pixels, SPEC)), atol=1e-4, rtol=0)


def test_a_smaller_window_keeps_each_offsets_bias():
    model = from_timm(timm_swin(64, 4).state_dict(), SPEC, SHAPE)
    smaller = with_window(model, 3)
    assert smaller.spec.shape == (12, 12, 48)
    large, small = (each.backbone.layers[0].blocks[0].attn.position_bias() for each in (model, smaller))
    corner = [0, 1, 2, 4, 5, 6, 8, 9, 10]
    torch.testing.assert_close(small, large[:, corner][:, :, corner])


@pytest.mark.parametrize("side", [3, 10, 20])
def test_a_vits_positions_are_resized_as_timm_resizes_them(side):
    table = torch.randn(1, 1 + 14 * 14, 8)
    found = resized("pos_embed", table.numpy(), (1, 1 + side**2, 8))
    np.testing.assert_allclose(found, timm.layers.resample_abs_pos_embed(table, [side, side]), atol=1e-4)


def test_the_preset_gives_the_published_models_logits():
    preset = PRESETS["dcformer-swin-t"]
    rgb = timm.create_model(preset.source.repository.removeprefix("timm/"), pretrained=True).eval()
    published = rgb.pretrained_cfg
    assert (preset.spec.mean, preset.spec.std) == (published["mean"], published["std"])
    assert (preset.spec.resize, preset.spec.filter) == (int(224 / published["crop_pct"]), published["interpolation"])
    pixels = torch.rand(1, 224, 224, 3) * 255
    found = pretrained(preset)(BlockTransform(preset.spec, side=4)(pixels))
    torch.testing.assert_close(found, rgb(normalised(pixels, preset.spec)), atol=1e-4, rtol=0)


def test_the_block_transform_is_jpegs():
    """A flat block has DC alone, at 8 times its level-shifted JFIF value."""
    red = torch.tensor([255, 0, 0], dtype=torch.uint8).expand(1, 128, 128, 3)
    expected = np.zeros(48)
    expected[::16] = 8 * (np.array([76.245, 84.972, 255.5]) - 128)
    np.testing.assert_allclose(BlockTransform(SPEC)(red)[0, 3, 5], expected, atol=0.02)


def test_labels_are_short_names():
    labels = imagenet_labels()
    assert (len(labels), labels[0], labels[292]) == (1000, "tench", "tiger")
    assert imagenet_1k_labels() == labels
