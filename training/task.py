"""The interface between the training loop and a task, such as classification."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from timm.optim import param_groups_weight_decay  # pyright: ignore[reportPrivateImportUsage]
from torch import nn

from .schedule import OptimiserSchedule

Groups = list[dict[str, Any]]
_LEAST_VALIDATED = 100
_TABLES = ("table", "pos_embed", "cls_token")  # like biases and norms, they do not decay


class TrainingTask(ABC):
    """Every process of a run builds its own, after the loop has seeded the generators.

    Draw random numbers from the global generators of `random`, NumPy or torch, and keep no other state outside
    `network`: the loop seeds them anew for each batch and step, which is what lets a resumed run repeat itself.
    """

    network: nn.Module  # `network(*batch)` gives named losses, each a mean and already weighted; the loop sums them
    schedule: OptimiserSchedule
    count: int  # of training examples
    fingerprint: str  # of the data; a run does not resume on another

    @abstractmethod
    def batch(self, indices: Sequence[int]) -> tuple[Any, ...]:
        """Augmented examples as CPU tensors, in any nest of tuples and lists. It runs in a loader process."""

    def start(self) -> None:  # noqa: B027
        """Runs once, on the device, before the first step of a new run."""

    def settle(self) -> None:  # noqa: B027
        """Runs once after the last step, before the last validation."""

    def parameter_groups(self) -> Groups:
        """For AdamW. A group's `lr_scale` multiplies the schedule's rate."""
        tables = [name for name, _ in self.network.named_parameters() if name.endswith(_TABLES)]
        return param_groups_weight_decay(self.network, self.schedule.weight_decay, no_weight_decay_list=tables)

    def groups_with(self, part: Iterable[nn.Parameter], lr_scale: float) -> Groups:
        """The usual groups, but with one part of the network at its own rate."""
        own = set(part)
        return [
            group | {"params": [each for each in group["params"] if (each in own) == inside], "lr_scale": scale}
            for group in TrainingTask.parameter_groups(self)
            for inside, scale in ((True, lr_scale), (False, 1))
        ]

    def to_validate[Item](self, examples: Sequence[Item], last: bool) -> Sequence[Item]:
        """Before the last epoch, an even sample of a set so large that it would take much of the run's time."""
        count = len(examples) if last else min(len(examples), max(_LEAST_VALIDATED, self.count // 8))
        return [examples[len(examples) * place // count] for place in range(count)]

    @abstractmethod
    def evaluate(self, last: bool) -> dict[str, float]:
        """Figures on the validation set. Every process calls it, in eval mode and without gradients."""

    @abstractmethod
    def finish(self) -> list[str]:
        """Write the trained model into the run's folder, and give the lines of a report.

        Only the first process calls it, and always after `evaluate`.
        """
