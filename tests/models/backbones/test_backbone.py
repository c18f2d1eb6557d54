import pytest
import torch
from lessons import small

from dcformer.models.backbones.base import Residual
from dcformer.models.build import build
from dcformer.training.classification.plan import make_plan


def test_stochastic_depth_computes_only_what_it_keeps_and_keeps_the_mean():
    torch.manual_seed(0)
    x, seen = torch.rand(4000, 2) + 1, []
    added = Residual(0.25)(x, lambda kept: seen.append(len(kept)) or 3 * kept) - x
    kept = added[:, 0] != 0
    assert seen == [kept.sum()] and seen[0] == pytest.approx(3000, abs=100)
    torch.testing.assert_close(added[kept], 4 * x[kept])
    assert torch.equal(Residual(0.25).eval()(x, torch.neg), 0 * x)


def test_a_branch_that_every_example_skips_still_gets_a_gradient():
    torch.manual_seed(0)
    x, branch = torch.rand(2, 3), torch.nn.Linear(3, 3)
    (result := Residual(0.9999)(x, branch)).sum().backward()
    assert torch.equal(result, x) and not branch.weight.grad.any()


@pytest.mark.parametrize(("preset", "depths"), [("dcformer-swin-t", (1, 1)), ("dcformer-vit-b", (3,))])
def test_with_its_early_weights_kept_no_gradient_goes_back_past_them(preset, depths):
    model = build(make_plan(small(".", preset=preset, depths=depths, size=64)).architecture, 2)
    for weight in model.early_weights():
        weight.requires_grad_(False)
    traced = []
    for module in model.modules():
        if hasattr(module, "mlp"):
            module.register_forward_hook(lambda _, __, output: traced.append(output.requires_grad))
    model(torch.zeros(1, *model.spec.shape))
    assert traced == [False] + [True] * (sum(depths) - 1)
