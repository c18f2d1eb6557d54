"""A new head, fitted to the features as they stand.

A random head would spend the first steps pulling good pretrained features apart, and a short run has few steps.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_PENALTY = 30.0  # on the squared weights, against the summed loss, for features of unit variance


def head_input(model: nn.Module, head: nn.Module, coefficients: Tensor) -> Tensor:
    seen: list[Tensor] = []
    with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        model(coefficients)
    return seen[0].flatten(1).float()


def fit_head(
    features: Tensor, labels: Tensor, classes: int, smoothing: float = 0, penalty: float = _PENALTY
) -> tuple[Tensor, Tensor]:
    """The weight and bias of a logistic regression. Labels [images, classes] give one for each class."""
    centre = features.mean(0)
    spread = (features - centre).square().mean().sqrt().clamp_min(1e-6)
    inputs = (features - centre) / spread
    weight, bias = (inputs.new_zeros(shape).requires_grad_() for shape in ((classes, inputs.shape[1]), classes))
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = functional.linear(inputs, weight, bias)
        if labels.ndim == 2:
            fit = classes * functional.binary_cross_entropy_with_logits(logits, labels.float())
        else:
            fit = functional.cross_entropy(logits, labels, label_smoothing=smoothing)
        total = fit + penalty / len(inputs) * weight.square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    weight = weight.detach() / spread
    return weight, bias.detach() - weight @ centre
