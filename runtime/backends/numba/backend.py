"""Runs a network's program for each image, on one thread or several."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ....common.errors import BackendUnavailable
from ....common.host import core_count, cpu_name, release_memory
from ...backend import Arrays, Backend, Batch, pick_precision
from ...bundle.folder import Bundle
from ...network.classifiers import load_classifiers
from ...network.detr import load_detr
from ...results import BackendInfo
from .detr import DetrProgram
from .kernels.dispatch import work
from .kernels.vectors import ISA
from .schedule import Program, Schedule, aligned
from .transformer import TransformerProgram

MAX_THREADS = 8  # for one image; with more, waiting for each other costs what they bring


def _programs(bundle: Bundle) -> dict[str, Program]:
    network, graphs = bundle.manifest.network, bundle.manifest.served_graphs
    if network and network.architecture == "detr":
        buckets = [graph.spec.shape[:2] for graph in graphs.values()]
        return dict.fromkeys(graphs, DetrProgram(load_detr(bundle, network), buckets))
    return {graph: TransformerProgram(network) for graph, network in load_classifiers(bundle).items()}


class NumbaBackend(Backend):
    """Each image runs on its caller's thread. When cores are idle, helpers join in."""

    gate_key = ISA.gate_key

    def __init__(self, bundle: Bundle, precision: str | None = None) -> None:
        super().__init__(bundle)
        if sys.platform == "win32":
            raise BackendUnavailable("it needs Linux or macOS")
        if bundle.manifest.gate.get(ISA.gate_key) == "failed":
            raise BackendUnavailable("its INT8 does not pass the gate with this model")
        precision = pick_precision(precision, {"int8": True})
        self.info = BackendInfo(backend="numba", precision=precision, device=cpu_name(), isa=ISA.name)
        self.lanes = core_count()
        self._programs = _programs(bundle)
        release_memory()  # the float32 weights
        self._helpers = ThreadPoolExecutor(max(1, self.lanes - 1), "dcformer-helper")
        self._local = threading.local()
        self._spare: list[np.ndarray] = []  # shared buffers: as many as images have run at once

    def run(self, graph: str, inputs: Batch, threads: int = 1) -> Arrays:
        images = (dict(zip(inputs, arrays, strict=True)) for arrays in zip(*inputs.values(), strict=True))
        answers = [self._infer(self._programs[graph], image, min(threads, MAX_THREADS)) for image in images]
        ports = self.bundle.manifest.graphs[graph].outputs
        return {port.name: np.array(rows) for port, rows in zip(ports, zip(*answers, strict=True), strict=True)}

    def close(self) -> None:
        self._helpers.shutdown()

    def _infer(self, program: Program, inputs: Arrays, threads: int) -> tuple[np.ndarray, ...]:
        try:
            shared = self._spare.pop()
        except IndexError:
            shared = aligned(max(each.shared_bytes for each in self._programs.values()))
        schedule, image = program.begin(inputs, shared, threads)
        progress = np.zeros(16, np.int64)
        for _ in range(threads - 1):
            self._helpers.submit(self._work, program, schedule, shared, image, progress, False)
        self._work(program, schedule, shared, image, progress, True)
        outputs = program.outputs(shared)  # copies
        self._spare.append(shared)
        return outputs

    def _work(
        self,
        program: Program,
        schedule: Schedule,
        shared: np.ndarray,
        image: np.ndarray,
        progress: np.ndarray,
        leads: bool,
    ) -> None:
        addresses = (memory.ctypes.data for memory in (program.constants, shared, self._own_memory(), image))
        work(schedule.steps, schedule.chains, *addresses, progress, leads)

    def _own_memory(self) -> np.ndarray:
        """This thread's."""
        if not hasattr(self._local, "memory"):
            self._local.memory = aligned(max(program.own_bytes for program in self._programs.values()))
        return self._local.memory
