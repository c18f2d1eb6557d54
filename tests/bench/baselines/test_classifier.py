import io

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from tiny import SPEC

from dcformer.bench.baselines import pixels
from dcformer.bench.baselines.classifier import Preprocessing
from dcformer.bench.baselines.classifier_weights import SWIN_T, RgbWeights
from dcformer.bench.baselines.same_engine import PixelFrontEnd
from dcformer.bench.errors import BenchFailed
from dcformer.export.samples import dead_leaves
from dcformer.models.dcformer import BlockTransform


def saved(picture, **options):
    picture.save(file := io.BytesIO(), "JPEG", quality=95, **options)
    return file.getvalue()


@pytest.mark.parametrize("size", [(500, 375), (333, 501), (90, 70)])
def test_the_reference_is_preprocessed_as_its_publisher_does(size):
    config = timm.data.resolve_data_config(timm.get_pretrained_cfg(SWIN_T).to_dict())
    recipe = Preprocessing(resize=248, crop=224, filter="bicubic", mean=config["mean"], std=config["std"], classes=1)
    picture = dead_leaves(*size, 0)
    crop = pixels.resize_then_crop(picture, 248, 224, "bicubic")
    np.testing.assert_allclose(recipe.normalised(crop)[0], timm.data.create_transform(**config)(picture), atol=1e-5)
    assert np.abs(np.asarray(pixels.centre(picture, 248, 224, 224, "bicubic"), float) - crop).mean() < 0.5


def test_a_stretched_picture_keeps_its_edges():
    picture = dead_leaves(500, 200, 0)
    expected = np.asarray(picture.resize((224, 224), Image.Resampling.BILINEAR))
    np.testing.assert_array_equal(pixels.resize_then_crop(picture, 224, 224, "bilinear", stretch=True), expected)
    np.testing.assert_array_equal(pixels.centre(picture, 224, 224, 224, "bilinear", stretch=True), expected)


def test_the_rgb_front_end_decodes_at_a_small_scale_and_feeds_the_dct_of_upright_patches():
    exif = Image.Exif()
    exif[0x112] = 6
    data = saved(dead_leaves(800, 600, 0), exif=exif)
    header = PixelFrontEnd.probe(data)
    picture = PixelFrontEnd.read(data, header, SPEC)
    assert ((header.width, header.height), picture.size) == ((600, 800), (75, 100))
    crop = np.array(pixels.centre(picture, SPEC.resize, SPEC.crop, SPEC.crop, SPEC.filter))
    expected = BlockTransform(SPEC, 4)(torch.from_numpy(crop)[None])[0]
    np.testing.assert_allclose(PixelFrontEnd.resample(picture, SPEC), expected, atol=1e-2)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_checkpoint_runs_no_code(tmp_path):
    torch.save({"head.weight": Trap(tmp_path / "ran")}, tmp_path / "model.pt")
    with pytest.raises(BenchFailed, match=r"cannot load the baseline 'model\.pt'"):
        RgbWeights(str(tmp_path / "model.pt")).graph()
    assert not (tmp_path / "ran").exists()
