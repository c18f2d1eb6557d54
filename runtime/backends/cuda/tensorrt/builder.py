"""Builds one engine from an ONNX file. It runs as its own process: a build takes gigabytes, and can abort."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx

from .....common.errors import BackendUnavailable, DCFormerError
from .....common.files import write_atomically
from ....bundle.graphs import fixed, to_float16
from ..devices import find_gpus
from .libraries import LIBRARIES, Library
from .store import profiles


def build(
    library: Library, largest: int, shapes: Mapping[str, Sequence[int]], source: Path, engine: Path, timings: Path
) -> None:
    """`timings` keeps TensorRT's measurements of its kernels, so that the next build of like layers skips them."""
    trt = library.load()
    logger = trt.Logger(trt.Logger.WARNING)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(fixed(to_float16(onnx.load(source)), shapes).SerializeToString()):
        raise BackendUnavailable(f"it cannot read the graph: {' '.join(parser.get_error(0).desc().split())}")
    config = builder.create_builder_config()
    for sizes in profiles(largest):
        profile = builder.create_optimization_profile()
        for tensor in map(network.get_input, range(network.num_inputs)):
            profile.set_shape(tensor.name, *((size, *tuple(tensor.shape)[1:]) for size in sizes))
        config.add_optimization_profile(profile)
    cache = None
    if library.portable:  # which times nothing
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or it may allocate as it runs, and fail a capture
    else:
        cache = config.create_timing_cache(timings.read_bytes() if timings.exists() else b"")
        if cache is None or not config.set_timing_cache(cache, False):
            config.set_timing_cache(cache := config.create_timing_cache(b""), False)
    if (built := builder.build_serialized_network(network, config)) is None:
        raise BackendUnavailable("its builder gave no engine")
    write_atomically(engine, memoryview(built), sole_writer=False)
    if cache is not None:
        write_atomically(timings, memoryview(cache.serialize()), sole_writer=False)


def main(name: str, gpu: str, sizes: str, *paths: str) -> None:
    if gpu:
        from ..lane import Lane

        Lane(find_gpus()[int(gpu)])  # TensorRT builds for the thread's current GPU
    largest, shapes = json.loads(sizes)
    build(LIBRARIES[name], largest, shapes, *map(Path, paths))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (DCFormerError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
