"""While an image is built: put each task's default model in the cache, with kernels for this processor."""

import argparse
import logging

import dcformer
from dcformer.runtime.tasks.table import TASKS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--graphs", action="store_true", help="also export the ONNX graphs, which GPU backends read")
graphs = parser.parse_args().graphs
logging.basicConfig(format="%(message)s")

for task in TASKS.values():
    with dcformer.load(task.default_model, backend="cpu") as model:
        if graphs:
            model.bundle.with_graphs()
