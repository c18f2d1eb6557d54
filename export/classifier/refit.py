"""Refits a draft to give the full model's answers from fewer blocks.

The weights were trained at one scale, and under fewer blocks every object looks smaller. Most of that is undone by
a small change: to the biases, the norms and the position tables, and one of low rank to each matrix. It is fitted on
random crops and blends of unlabelled pictures, with the full model as the teacher.
"""

import copy
from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.func import functional_call

from ...common.host import cpu_features
from ...common.progress import tracked
from ...models.classifier import Classifier
from ...models.transform import pixel_size, to_coefficients
from ...models.weights.arrays import changed

STEPS = 300  # on 300 pictures, five times as many steps overfit
BATCH = 8
RANK = 4
LEARNING_RATE = 7e-4
ZOOM = 1.5  # crops are cut this much larger, then resized for each model with the filter that serving uses


def refitted(draft: Classifier, change: Mapping[str, np.ndarray]) -> Classifier:
    tensors = {name: torch.from_numpy(array) for name, array in change.items()}
    draft.load_state_dict(changed(dict(draft.requires_grad_(False).named_parameters()), tensors), strict=False)
    return draft


def _no_change(model: Classifier) -> dict[str, Tensor]:
    """The head is left alone: a few hundred pictures would teach it which classes they lack."""
    change, head = {}, set(model.head.parameters())
    for name, parameter in model.named_parameters():
        if parameter in head:
            continue
        if parameter.ndim == 1 or name.endswith(("table", "pos_embed")):
            change[name] = torch.zeros_like(parameter)
        elif name.startswith("backbone.") and parameter.ndim == 2:
            outputs, inputs = parameter.shape
            change[f"{name}:up"] = parameter.new_zeros(outputs, RANK)
            change[f"{name}:down"] = parameter.new_empty(RANK, inputs).normal_(std=inputs**-0.5)
    return {name: tensor.requires_grad_() for name, tensor in change.items()}


def _augmented(pictures: Tensor, side: int) -> Tensor:
    def uniform(low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(BATCH, *shape, device=pictures.device).uniform_(low, high)

    crops = pictures[torch.randint(len(pictures), (BATCH,))].float()
    size = (uniform(0.45, 1.1, 1) * uniform(0.87, 1.15, 2)).clamp(max=1)
    flip = torch.stack([uniform(-1, 1).sign(), torch.ones_like(size[:, 0])], 1)
    theta = torch.cat([torch.diag_embed(size * flip), ((1 - size) * uniform(-1, 1, 2))[..., None]], 2)
    grid = F.affine_grid(theta, [BATCH, 3, side, side], align_corners=False)
    crops = F.grid_sample(crops, grid, mode="bicubic", padding_mode="reflection", align_corners=False)
    crops = crops.lerp(crops.roll(1, 0), uniform(-0.5, 0.5, 1, 1, 1).clamp(min=0))
    return (crops * uniform(0.8, 1.2, 1, 1, 1) * uniform(0.92, 1.08, 3, 1, 1)).clamp(0, 255)


def _logits(model: Classifier, crops: Tensor, parameters: dict[str, Tensor]) -> Tensor:
    coefficients = to_coefficients(crops, model.spec)
    with torch.autocast(crops.device.type, torch.bfloat16, crops.is_cuda or "avx512bf16" in cpu_features()):
        return functional_call(model, parameters, coefficients).float()


def refit(full: Classifier, draft: Classifier, pictures: Tensor, steps: int = STEPS) -> dict[str, np.ndarray]:
    """`pictures` is uint8 [count, 3, side, side], on the device to work on. Returns the change to the draft."""
    full, draft = (copy.deepcopy(model).requires_grad_(False).to(pictures.device) for model in (full, draft))
    torch.manual_seed(0)
    change = _no_change(draft)
    optimizer = torch.optim.AdamW(change.values(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=steps, pct_start=0.1)
    for _ in tracked(range(steps), "refitting"):
        with torch.no_grad():
            crops = _augmented(pictures, round(ZOOM * pixel_size(full.spec)[0]))
            wanted = _logits(full, crops, {})
        found = _logits(draft, crops, changed(dict(draft.named_parameters()), change))
        divergence = F.kl_div(found.log_softmax(1), wanted.log_softmax(1), reduction="batchmean", log_target=True)
        loss = divergence + F.mse_loss(found, wanted)  # the second term speaks for classes that no picture shows
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return {name: tensor.detach().cpu().numpy() for name, tensor in change.items()}
