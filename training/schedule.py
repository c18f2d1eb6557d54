"""The learning rate, the batch size and the number of epochs, and how the user's options change them."""

import math
from dataclasses import dataclass, replace

from .settings import RunSettings


@dataclass(frozen=True)
class SmallSet:
    """For data on which a recipe would take too few steps: first a smaller batch, which is free, then more epochs."""

    steps: int
    batch: int  # the least


@dataclass(frozen=True)
class OptimiserSchedule:
    epochs: int
    batch: int  # examples in a step, over all processes
    rate: float  # the peak learning rate at that batch size
    weight_decay: float = 0.05
    warmup: float = 0.1  # the share of the run in which the rate rises from zero
    drops: tuple[float, ...] = ()  # the shares of the run at which it falls tenfold; without any it follows a cosine
    clip: float = 5.0  # the gradient's largest norm
    micro_batch: int = 64  # examples that a process holds at once; gradients add up until the step is full
    scaling: float = 1.0  # the rate follows this power of the batch size
    small_set: SmallSet | None = None
    eval_every: int = 1  # epochs

    def steps(self, examples: int) -> int:
        return self.epochs * math.ceil(examples / self.batch)

    def for_run(self, settings: RunSettings, examples: int) -> "OptimiserSchedule":
        """With the user's options, and enough steps where those leave the choice. A small set keeps the rate."""
        small = self.small_set
        if small is None or settings.format1 or self.steps(examples) >= small.steps:
            return self.changed_by(settings)
        batch = min(max(examples * self.epochs // small.steps, small.batch, 2 * settings.processes), self.batch)
        batch = settings.batch_size or batch
        epochs = max(math.ceil(small.steps / math.ceil(examples / batch)), self.epochs)
        eval_every = max((settings.epochs or epochs) // self.epochs, 1)
        longer = replace(self, epochs=epochs, scaling=0, eval_every=eval_every)
        return longer.changed_by(settings.model_copy(update={"batch_size": batch}))

    def changed_by(self, settings: RunSettings) -> "OptimiserSchedule":
        """With the user's options."""
        batch = settings.batch_size or self.batch
        return replace(
            self,
            epochs=settings.epochs or self.epochs,
            batch=batch,
            rate=settings.lr or self.rate * (batch / self.batch) ** self.scaling,
            micro_batch=settings.micro_batch or self.micro_batch,
            eval_every=settings.eval_every or self.eval_every,
        )

    def rate_at(self, step: int, steps: int) -> float:
        rising = round(self.warmup * steps)
        if step < rising:
            return self.rate * (step + 1) / rising
        if self.drops:
            return self.rate * 0.1 ** sum(step >= drop * steps for drop in self.drops)
        return self.rate * (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2
