"""A detector with masks that takes no time to make: its graph gives the same three objects for every image."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dcformer.common.files import checksum
from dcformer.frontend.spec import InputSpec, Scale, low_square
from dcformer.runtime.bundle.manifest import Graph, Manifest, Tensor

LABELS, INDICES = ("disc", "top half", '<b>"zèbre"'), (1, 7, 90)
SCORES = (0.9, 0.7, 0.3)
BOXES = ((0.1, 0.1, 0.5, 0.6), (0.5, 0.4, 1, 1), (0, 0, 1, 1))  # in shares of the image
_DOWN, _ACROSS = np.mgrid[:28, :28] - 13.5
MASKS = (np.hypot(_DOWN, _ACROSS) < 14, _DOWN < 0, _ACROSS < _DOWN)  # the third is the lower left triangle
SPEC = InputSpec(32, 0, "bicubic", (0.5,) * 3, (0.5,) * 3, (Scale(8, 4, (12, 12), low_square(4)),), longest=48)


def write_masked(folder):
    answers = {"scores": np.diag(SCORES), "boxes": np.array(BOXES), "masks": np.array(MASKS)}
    inputs = (
        Tensor(name="coefficients", dtype="float32", shape=(None, *SPEC.shape)),
        Tensor(name="size", dtype="int32", shape=(None, 2)),
    )
    outputs = tuple(Tensor(name=name, dtype="float32", shape=(None, *array.shape)) for name, array in answers.items())
    constants = {f"fixed {name}": array.astype(np.float32) for name, array in answers.items()}
    constants |= {f"shape {name}": np.array([-1, *[1] * array.ndim]) for name, array in answers.items()}
    nodes = [
        helper.make_node("ReduceMax", ["coefficients"], ["peak"], axes=[1, 2, 3]),
        helper.make_node("Sub", ["peak", "peak"], ["zeros"]),  # one for each image
        *(helper.make_node("Reshape", ["zeros", f"shape {name}"], [f"zeros {name}"]) for name in answers),
        *(helper.make_node("Add", [f"zeros {name}", f"fixed {name}"], [name]) for name in answers),
    ]

    def ports(tensors):
        kinds = [helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype)) for tensor in tensors]
        return [helper.make_tensor_value_info(t.name, kind, t.shape) for t, kind in zip(tensors, kinds, strict=True)]

    values = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "masked", ports(inputs), ports(outputs), values)
    folder.mkdir()
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), folder / "a.onnx")
    manifest = Manifest(
        task="detect",
        weights="fixed answers",
        graphs={"12x12": Graph(inputs=inputs, outputs=outputs, spec=SPEC, files={"float32": "a.onnx"})},
        buckets=("12x12",),
        parity={},
        checksums={"a.onnx": checksum(folder / "a.onnx")},
        labels=LABELS,
        indices=INDICES,
    )
    (folder / "manifest.json").write_text(manifest.model_dump_json(), encoding="utf-8")
    return folder
