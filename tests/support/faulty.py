"""`dcformer` on a real backend that a test can hold up or break, through files in the folder FAULTS.

A backend that has been freed leaves a line in the file `freed`. MEMORY_LIMIT stands for a container's.
"""

import os
import time
import weakref
from pathlib import Path

from dcformer.cli.main import main
from dcformer.runtime.backends.onnxruntime import OnnxRuntimeBackend
from dcformer.server.core import loader, memory, request

faults = Path(os.environ["FAULTS"])
run, warm_up = OnnxRuntimeBackend.run, OnnxRuntimeBackend.warm_up


def faulty_run(backend, *arguments):
    while any((faults / f"hold-{task}").exists() for task in ("all", backend.bundle.manifest.task)):
        (faults / "held").touch()
        time.sleep(0.01)
    if (faults / "break").exists():
        raise RuntimeError("the device is gone")
    return run(backend, *arguments)


def note_freed(name):
    with (faults / "freed").open("a") as file:
        print(name, file=file)


def watched_warm_up(backend):
    weakref.finalize(backend, note_freed, backend.bundle.name)
    warm_up(backend)


OnnxRuntimeBackend.run, OnnxRuntimeBackend.warm_up = faulty_run, watched_warm_up
if (faults / "unbuilt").exists():  # the other CPU backends then stand for ones that have engines to build
    loader.unbuilt_backends = lambda *_: ("numba", "openvino") if (faults / "unbuilt").exists() else ()
    preflight = loader.Loader._preflight

    def slow_preflight(self, *arguments, **options):
        while (faults / "unbuilt").exists():
            time.sleep(0.01)
        preflight(self, *arguments, **options)

    loader.Loader._preflight = slow_preflight
request.STUCK_SECONDS = float(os.environ.get("STUCK_SECONDS", request.STUCK_SECONDS))
if "MEMORY_LIMIT" in os.environ:
    memory.memory_limit = lambda: int(os.environ["MEMORY_LIMIT"])
main()
