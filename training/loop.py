"""The training loop, for any task."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.tensorboard import SummaryWriter

from ..common.progress import progress_bar
from .batches import Batches, seed_all
from .distributed import Distributed
from .errors import BadRun, Diverged
from .run import CURVES, load_checkpoint, save_checkpoint
from .settings import RunSettings
from .task import TrainingTask

log = logging.getLogger(__name__)


class Loop:
    def __init__(self, task: TrainingTask, settings: RunSettings, folder: Path, distributed: Distributed) -> None:
        self.task, self.settings, self.folder, self.distributed = task, settings, folder, distributed
        self.batches = Batches(task, settings.seed, distributed)
        task.network.to(distributed.device)
        self.optimizer = torch.optim.AdamW(task.parameter_groups(), fused=True)
        self.scaler = torch.GradScaler(distributed.device.type, enabled=distributed.dtype == torch.float16)
        self.step = 0
        self.restore()
        self.network = DistributedDataParallel(task.network) if distributed.size > 1 else task.network
        self.curves: SummaryWriter | None = None
        self.saved_at = time.monotonic()

    def restore(self) -> None:
        state = load_checkpoint(self.folder)
        if state is None:
            self.task.start()
            return
        if state["fingerprint"] != self.task.fingerprint:
            raise BadRun(f"{self.settings.data} is not the data that this run began on; restore it, or start a new run")
        self.task.network.load_state_dict(state["network"])
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self.step = state["step"]
        log.info("resuming after step %d of %d", self.step, self.batches.steps)

    def save(self) -> None:
        if self.distributed.first:
            parts = {"network": self.task.network, "optimizer": self.optimizer, "scaler": self.scaler}
            state = {name: part.state_dict() for name, part in parts.items()}
            if self.curves:
                self.curves.flush()
            save_checkpoint(self.folder, {"step": self.step, "fingerprint": self.task.fingerprint, **state})
        self.saved_at = time.monotonic()

    def run(self) -> None:
        schedule, per_epoch, steps = self.task.schedule, self.batches.per_epoch, self.batches.steps
        if self.step == steps:
            self.evaluate()
            return
        log.info(
            "training for %d steps on %d examples; %d × %s, in %s",
            *(steps, self.task.count),
            *(self.distributed.size, self.distributed.device.type, str(self.distributed.dtype).removeprefix("torch.")),
        )
        loaded = self.batches.loaded(self.step, self.settings.workers)
        began, first_step = time.monotonic(), self.step
        with contextlib.ExitStack() as stack:
            if self.distributed.first:  # the purge hides what a killed run drew after its last checkpoint
                self.curves = stack.enter_context(SummaryWriter(self.folder / CURVES, purge_step=self.step + 1))
            for epoch in range(self.step // per_epoch + 1, schedule.epochs + 1):
                title = f"epoch {epoch}/{schedule.epochs}"
                figures = {"loss": self.epoch(title, epoch * per_epoch, loaded)}
                if self.step == steps:
                    self.task.settle()
                if epoch % schedule.eval_every == 0 or self.step == steps:
                    figures |= self.evaluate()
                    self.save()
                left = (time.monotonic() - began) / (self.step - first_step) * (steps - self.step)
                shown = "  ".join(f"{name} {value:.4f}" for name, value in figures.items())
                log.info("%s  %s  %s left", title, shown, timedelta(seconds=round(left)))

    def epoch(self, title: str, end: int, loaded: Iterator[tuple[Any, ...]]) -> float:
        self.network.train()
        losses = []
        with progress_bar(self.distributed.first) as bar:
            line = bar.add_task(title, total=self.batches.per_epoch, completed=self.step % self.batches.per_epoch)
            while self.step < end:
                if time.monotonic() - self.saved_at > self.settings.save_every:
                    self.save()
                losses.append(self.learn(loaded))
                bar.update(line, advance=1, description=f"{title}  loss {losses[-1]:.3f}")
        return sum(losses) / len(losses)

    def learn(self, loaded: Iterator[tuple[Any, ...]]) -> float:
        """One step of the optimiser."""
        rate = self.task.schedule.rate_at(self.step, self.batches.steps)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group.get("lr_scale", 1)
        losses = self.gradients(loaded)
        self.scaler.unscale_(self.optimizer)
        norm = float(torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.task.schedule.clip))
        loss = sum(losses.values())
        # In float16 a gradient overflows now and then by design, and the scaler passes over that step.
        if not math.isfinite(loss if self.scaler.is_enabled() else loss + norm):
            raise Diverged(
                f"the loss or its gradient is not finite at step {self.step + 1}; "
                "try --precision float32, or a new run with a lower --lr"
            )
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.step += 1
        self.draw("loss", {"total": loss, **losses})
        self.draw("optimiser", {"rate": rate, "gradient norm": norm})
        return loss

    def gradients(self, loaded: Iterator[tuple[Any, ...]]) -> dict[str, float]:
        """Add up the gradient of one batch, and give its losses."""
        parts, shares = self.batches.parts(self.step), []
        losses: dict[str, Tensor] = {}
        for part in parts:
            batch = self.distributed.move(next(loaded))
            seed_all(*part.key, 2)
            with contextlib.ExitStack() as stack:
                if isinstance(self.network, DistributedDataParallel) and part is not parts[-1]:
                    stack.enter_context(self.network.no_sync())
                with self.distributed.autocast():
                    losses = self.network(*batch)
                weighted = part.weight * torch.stack([loss.float() for loss in losses.values()])
                self.scaler.scale(weighted.sum()).backward()
            shares.append(weighted.detach())
        return dict(zip(losses, self.distributed.mean(torch.stack(shares).sum(0)).tolist(), strict=True))

    def evaluate(self) -> dict[str, float]:
        self.task.network.eval()
        with torch.no_grad():
            figures = self.task.evaluate(last=self.step == self.batches.steps)
        self.draw("validation", figures)
        return figures

    def draw(self, group: str, figures: dict[str, float]) -> None:
        if self.curves:
            for name, value in figures.items():
                self.curves.add_scalar(f"{group}/{name}", value, self.step)
