import numpy as np
import pytest
import torch
from tiny import tiny_model

from dcformer.common.errors import ExportFailed
from dcformer.export.classifier.refit import refit, refitted
from dcformer.export.classifier.tuning import Tuning
from dcformer.export.samples import dead_leaves
from dcformer.models.dcformer import BlockTransform
from dcformer.models.weights.convert import with_window
from dcformer.models.weights.sources import Pretrained

SOURCE = Pretrained("some/weights", "1" * 64)


def test_a_stored_refit_brings_the_draft_nearer_on_other_pictures(tmp_path):
    full = tiny_model()
    pictures = torch.from_numpy(np.stack([dead_leaves(96, 96, seed) for seed in range(12)])).permute(0, 3, 1, 2)
    other = tiny_model()
    other.backbone.norm.bias += 0.05  # a fault that a few steps can mend
    change = refit(full, with_window(other, 4).requires_grad_(False), pictures, steps=60)
    Tuning({}, change).save(tmp_path / "tuning", SOURCE)
    stored = Tuning.load(tmp_path / "tuning", SOURCE).refit

    def logits(model):
        transform = BlockTransform(model.spec, side=4)
        pixels = np.stack([dead_leaves(96, 96, seed).resize(transform.size) for seed in range(100, 108)])
        return model(transform(torch.from_numpy(pixels)))

    before, after = (torch.dist(logits(refitted(with_window(other, 4), each)), logits(full)) for each in ({}, stored))
    assert after < 0.8 * before


def test_tuning_never_applies_to_other_weights(tmp_path):
    Tuning({"graph": {"layer": np.ones((2, 3))}}, {}).save(tmp_path / "tuning", SOURCE)
    with pytest.raises(ExportFailed, match="not made for"):
        Tuning.load(tmp_path / "tuning", Pretrained("some/weights", "2" * 64))
