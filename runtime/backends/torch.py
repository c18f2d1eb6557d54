"""Swin as fused Triton kernels in float16, on torch's tensors. It also reads and resamples baseline JPEGs."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch

from ...frontend.image import probe, read, resample
from ...frontend.packet import Packet, example_jpeg, pack
from ..backend import JPEG, Arrays, Batch, pick_precision
from ..bundle import Bundle
from ..cuda.backend import GpuBackend, Ports
from ..cuda.buckets import BUCKETS
from ..cuda.devices import Gpu, check_build, find_gpus
from ..cuda.lane import Lane, Work
from ..errors import BackendUnavailable
from ..fused.launch import Launch, compile_all, launch_on, on_gpu
from ..fused.plan import Plan, Scratch
from ..fused.weights import Folder, FusedSwin
from ..jpeg.lane import JpegLane
from ..jpeg.plan import fits_resampler
from ..parity import Example
from ..swin import Swin, load_swins

OLDEST = (8, 0)  # Ampere. Triton has no tensor-core code for a T4


class TorchBackend(GpuBackend):
    def __init__(self, bundle: Bundle, precision: str | None = None, gpus: Sequence[Gpu] | None = None) -> None:
        gpus = gpus or find_gpus()
        precision = pick_precision(precision, {"float16": True})
        self._networks = fold_networks(load_swins(bundle), gpus)
        self.reads_jpeg = all(fits_resampler(graph.spec) for graph in bundle.manifest.served_graphs.values())
        # A CUDA graph holds the launches' tensors by address alone.
        self._prepared: dict[Lane, dict[str, tuple[Ports, Mapping[int, Sequence[Launch]]]]] = {}
        self._jpeg_lanes: dict[Lane, JpegLane] = {}
        super().__init__(bundle, "torch", precision, gpus)

    def prepare(self, lane: Lane, graph: str, ports: Ports) -> Mapping[int, Work]:
        (inputs,), (logits,) = ports.inputs.values(), ports.outputs.values()
        plans = plan_buckets(self._networks[lane.gpu, graph], on_gpu(lane, inputs), on_gpu(lane, logits), lane.gpu)
        self._prepared.setdefault(lane, {})[graph] = ports, plans
        return {size: partial(launch_on, lane, plan) for size, plan in plans.items()}

    def equip(self, lane: Lane) -> None:
        super().equip(lane)
        if self.reads_jpeg:
            example = self._packet(example_jpeg())
            self._jpeg_lanes[lane] = JpegLane(lane, self.bundle.manifest, self._prepared[lane], example)

    def run(self, graph: str, inputs: Batch, threads: int = 1) -> Arrays:
        if graph != JPEG:
            return super().run(graph, inputs, threads)
        with self.free_lane() as lane:
            return self._jpeg_lanes[lane].run(inputs, idle=threads > 1)

    def warm_up(self) -> None:
        super().warm_up()
        if self.reads_jpeg:
            self._verify_reader(example_jpeg())

    def release(self) -> None:
        self._jpeg_lanes.clear()
        self._prepared.clear()
        self._networks.clear()

    def _packet(self, data: bytes) -> Packet:
        packet = pack(data, probe(data), self.bundle.manifest.spec)
        assert packet
        return packet

    def _verify_reader(self, data: bytes) -> None:
        """Refuse to serve unless a file gives the same logits whether the GPU reads it or the host."""
        manifest, packet = self.bundle.manifest, self._packet(data)
        band = read(data, probe(data), manifest.spec)
        for count, threads in [(1, 2)] * self.lanes + [(3, 1)] * self.lanes:
            found = self.run(JPEG, {name: [array] * count for name, array in packet._asdict().items()}, threads)
            if not found["passes"].all():
                raise BackendUnavailable("its JPEG reader refuses a sound file")
            name = manifest.passes[found["passes"].item(-1) - 1].graph
            inputs = {manifest.graphs[name].inputs[0].name: [resample(band, manifest.graphs[name].spec)]}
            (expected,) = self.run(name, inputs).values()
            known = Example({}, {"logits": np.repeat(expected, count, 0)})
            known.check("its JPEG reader", found, self.info.precision, BackendUnavailable)


def fold_networks(swins: Mapping[str, Swin], gpus: Sequence[Gpu]) -> dict[tuple[Gpu, str], FusedSwin]:
    check_build("torch", torch.version.cuda)
    networks = {}
    for gpu in gpus:
        if gpu.capability < OLDEST:
            raise BackendUnavailable(f"its kernels need an Ampere GPU or later, which the {gpu.name} is not")
        folder = Folder(torch.device("cuda", gpu.index))
        networks |= {(gpu, graph): folder.fold(swin) for graph, swin in swins.items()}
        torch.cuda.current_stream(gpu.index).synchronize()  # a wait for the whole device would end others' captures
    return networks


def plan_buckets(network: FusedSwin, inputs: torch.Tensor, logits: torch.Tensor, gpu: Gpu) -> dict[int, list[Launch]]:
    scratch, sizes = Scratch(network, len(inputs)), (size for size in BUCKETS if size <= len(inputs))
    plans = {size: Plan(network, inputs[:size], logits[:size], scratch, gpu).launches for size in sizes}
    compile_all((launch for launches in plans.values() for launch in launches), gpu)
    return plans
