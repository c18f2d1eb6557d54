import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from service import jpeg
from tiny import SPEC

from dcformer.frontend.image import probe, read, resample
from dcformer.frontend.spec import Scale, low_square, zigzag
from dcformer.runtime.tasks.view import picture

PHOTO = jpeg(5, (144, 144), quality=98, subsampling=0)


def seen(*scales):
    spec = replace(SPEC, scales=scales)
    return picture(resample(read(PHOTO, probe(PHOTO), spec), spec), spec).astype(int)


@pytest.mark.parametrize(
    "scales",
    [
        [Scale(8, 4, (16, 16), low_square(4))],
        [Scale(8, 8, (8, 8), zigzag(64))],
        [Scale(8, 8, (8, 8), zigzag(28)), Scale(4, 4, (8, 8), zigzag(6, 4))],
    ],
)
def test_the_view_is_the_crop(scales):
    crop = Image.open(io.BytesIO(PHOTO)).resize((72, 72), Image.Resampling.BICUBIC).crop((4, 4, 68, 68))
    assert np.abs(seen(*scales) - np.asarray(crop)).mean() < 1.5


def test_what_is_not_kept_is_not_shown():
    view = seen(Scale(8, 8, (8, 8), ((0, 0, 0),)))  # the mean of each block's luma
    assert np.ptp(view.reshape(8, 8, 8, 8, 3), axis=(1, 3, 4)).max() == 0 < np.ptp(view)
