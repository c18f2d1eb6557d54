"""Compares the objects that a graph finds with torch's.

They cannot be compared place by place: a rounding error reorders two equal scores, or tips one box's suppression.
"""

from pathlib import Path

import numpy as np

from ...common.errors import ExportFailed
from ...runtime.backend import Arrays
from ...runtime.backends.onnxruntime import run_session
from ...runtime.bundle.parity import TOLERANCE, KnownAnswer
from ..parity import cpu_session

STRAYS = 0.05  # the share of an image's objects, on either side, that may have no match


def check_objects(path: Path, example: KnownAnswer) -> float:
    """The first image alone and the rest in a batch. Gives the largest difference between two twins."""
    session, errors = cpu_session(path), [0.0]
    for rows in filter(len, np.split(np.arange(len(example)), [1])):
        part = example.pick(rows)
        found = run_session(session, {name: list(array) for name, array in part.inputs.items()})
        for row in range(len(rows)):
            gaps = differences(*({name: side[name][row] for name in side} for side in (found, part.outputs)))
            for nearest in (gaps.min(axis, initial=np.inf) for axis in (0, 1)):
                twins = nearest[nearest <= TOLERANCE["float32"]]
                if len(nearest) - len(twins) > STRAYS * len(nearest):
                    raise ExportFailed(
                        f"{path.name} finds {len(gaps)} objects and its source {gaps.shape[1]}, "
                        f"and only {len(twins)} of them agree"
                    )
                errors += twins.tolist()
    return max(errors)


def differences(found: Arrays, expected: Arrays) -> np.ndarray:
    """[found, expected] for one image: the largest difference in any score, edge or cell of the mask."""
    ours, theirs = (_objects(side) for side in (found, expected))
    return np.array([np.abs(theirs - each).max(1) for each in ours]).reshape(len(ours), len(theirs))


def _objects(outputs: Arrays) -> np.ndarray:
    scores = outputs["scores"]
    parts = [scores.argmax(1), *(outputs[name] for name in sorted(outputs))]
    return np.concatenate([part.reshape(len(scores), -1) for part in parts], 1)[scores.max(1) != 0]
