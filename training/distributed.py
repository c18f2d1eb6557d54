"""The processes of a run, as `torchrun` starts them, and this one's device."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

from ..common.errors import DCFormerError
from ..common.host import core_count, cpu_features, reuse_memory
from .settings import Precision


@dataclass(frozen=True)
class Distributed:
    rank: int
    size: int
    device: torch.device
    dtype: torch.dtype  # of the matrix products; weights and their updates stay in float32
    cores: int  # this process's share of its machine

    @property
    def first(self) -> bool:
        return self.rank == 0

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def move(self, value: Any) -> Any:
        """A tensor, or tuples and lists of them, to the device."""
        if isinstance(value, tuple | list):
            return getattr(value, "_make", type(value))(map(self.move, value))  # the first is a named tuple's
        return value.to(self.device, non_blocking=True) if isinstance(value, Tensor) else value

    def share[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """This process's part. `gather` puts the parts' results back in order."""
        return items[len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size]

    def gather[Item](self, items: list[Item]) -> list[Item]:
        if self.size == 1:
            return items
        parts: list[Any] = [None] * self.size
        dist.all_gather_object(parts, items)
        return [item for part in parts for item in part]

    def mean(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor / self.size

    def once[Item](self, work: Callable[[], Item]) -> Item:
        """The first process does the work, and all get its result or its error."""
        outcomes: list[Any] = []
        if self.first:
            try:
                outcomes.append(work())
            except (DCFormerError, OSError) as error:
                outcomes.append(error)
        (outcome,) = self.gather(outcomes)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


def find_distributed(precision: Precision) -> Distributed:
    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    cores = max(core_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        fastest = torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    else:
        device = torch.device("cpu")
        fastest = torch.bfloat16 if "avx512bf16" in cpu_features() else torch.float32
    return Distributed(rank, size, device, fastest if precision == "auto" else getattr(torch, precision), cores)


@contextlib.contextmanager
def joined(distributed: Distributed) -> Iterator[None]:
    torch.set_num_threads(min(torch.get_num_threads(), distributed.cores))
    if distributed.device.type == "cuda":
        torch.cuda.set_device(distributed.device)
    else:
        reuse_memory(largest=128 << 20, spare=1 << 30)  # page faults would take a tenth of each step
    if distributed.size == 1:
        yield
        return
    dist.init_process_group("nccl" if distributed.device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()
