import numpy as np
import pytest
import torch
from tiny_detr import SPEC, tiny_detr
from torch.nn import functional

from dcformer.export.samples import dead_leaves
from dcformer.models.detr.convert import _over_blocks
from dcformer.models.transform import BlockTransform


def blocks(width, height, seed=0):
    pixels = torch.from_numpy(np.array(dead_leaves(width, height, seed)))[None]
    return pixels, BlockTransform(SPEC)(pixels)


def test_the_stem_over_blocks_is_the_seven_by_seven_over_pixels_up_to_the_edges():
    model, (pixels, coefficients) = tiny_detr(), blocks(38, 22)
    weight = torch.randn(64, 3, 7, 7)
    normalised = ((pixels / 255 - torch.tensor(SPEC.mean)) / torch.tensor(SPEC.std)).permute(0, 3, 1, 2)
    centred = functional.pad((coefficients - model.mean).permute(0, 3, 1, 2), (2, 1, 2, 1))
    torch.testing.assert_close(
        functional.conv2d(centred, torch.from_numpy(_over_blocks(weight.numpy(), SPEC))),
        functional.conv2d(normalised, weight, stride=2, padding=3),
        atol=1e-3,
        rtol=0,
    )


@pytest.mark.parametrize(("rows", "columns"), [(48, 80), (47, 49), (33, 48), (1, 80), (2, 3)])
def test_padding_changes_no_answer_whatever_it_holds(rows, columns):
    model, (_, coefficients) = tiny_detr(), blocks(2 * columns, 2 * rows)
    bucket = torch.randn(1, 48, 80, 12) * 100
    bucket[:, :rows, :columns] = coefficients
    size = torch.tensor([[rows, columns]])
    torch.testing.assert_close(model(bucket, size), model(coefficients, size), atol=1e-4, rtol=0)
