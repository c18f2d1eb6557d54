"""Swin as fused Triton kernels in float16, on torch's tensors."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch

from .....common.errors import BackendUnavailable
from ....backend import pick_precision
from ....bundle.folder import Bundle
from ....network.blocks import Transformer
from ....network.classifiers import load_classifiers
from ..backend import GpuBackend, Ports
from ..devices import Gpu, check_build, find_gpus
from ..lane import Lane, Work
from .launch import Launch, compile_all, launch_on, on_gpu
from .plan import LaunchPlan, Scratch
from .weights import Folder, FusedSwin

OLDEST = (8, 0)  # Ampere. Triton has no tensor-core code for a T4


class TorchBackend(GpuBackend):
    def __init__(self, bundle: Bundle, precision: str | None = None, gpus: Sequence[Gpu] | None = None) -> None:
        gpus = gpus or find_gpus()
        precision = pick_precision(precision, {"float16": True})
        if not (network := bundle.manifest.network) or network.architecture != "swin":
            raise BackendUnavailable("it has kernels for Swin alone")
        self._networks = fold_networks(load_classifiers(bundle), gpus)
        self._plans: list[dict[int, list[Launch]]] = []  # a CUDA graph holds their tensors by address alone
        super().__init__(bundle, "torch", precision, gpus)

    def prepare(self, lane: Lane, graph: str, ports: Ports) -> Mapping[int, Work]:
        plans = plan_batches(self._networks[lane.gpu, graph], lane, ports)
        self._plans.append(plans)
        return {size: partial(launch_on, lane, plan) for size, plan in plans.items()}

    def release(self) -> None:
        self._plans.clear()
        self._networks.clear()


def fold_networks(swins: Mapping[str, Transformer], gpus: Sequence[Gpu]) -> dict[tuple[Gpu, str], FusedSwin]:
    check_build("torch", torch.version.cuda)
    networks = {}
    for gpu in gpus:
        if gpu.capability < OLDEST:
            raise BackendUnavailable(f"its kernels need an Ampere GPU or later, which the {gpu.name} is not")
        folder = Folder(torch.device("cuda", gpu.index))
        networks |= {(gpu, graph): folder.fold(swin) for graph, swin in swins.items()}
        torch.cuda.current_stream(gpu.index).synchronize()  # a wait for the whole device would end others' captures
    return networks


def plan_batches(network: FusedSwin, lane: Lane, ports: Ports) -> dict[int, list[Launch]]:
    inputs, logits = (on_gpu(lane, buffer) for buffer in (*ports.inputs.values(), *ports.outputs.values()))
    scratch = Scratch(network, len(inputs))
    plans = {
        size: LaunchPlan(network, inputs[:size], logits[:size], scratch, lane.gpu).launches for size in ports.sizes
    }
    compile_all((launch for launches in plans.values() for launch in launches), lane.gpu)
    return plans
