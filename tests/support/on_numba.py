"""Runs pickled cases on the numba backend, and pickles their outputs. The instruction set is chosen at import."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dcformer.runtime.backends.numba.backend import NumbaBackend
from dcformer.runtime.bundle.folder import Bundle

THREADS = [1, *[2, 3, 4, 8] * 2]


def outputs(folder, graph, inputs):
    backend = NumbaBackend(Bundle.open(folder))
    with ThreadPoolExecutor(3) as callers:
        return backend.info.isa, list(callers.map(lambda threads: backend.run(graph, inputs, threads), THREADS))


cases, results = map(Path, sys.argv[1:])
results.write_bytes(pickle.dumps({name: outputs(*case) for name, case in pickle.loads(cases.read_bytes()).items()}))
