"""Adapts a bundle's ONNX graph to a runtime: to float16, since the file sets the precision, and to fixed shapes."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

NORMS = ("LayerNormalization", "GroupNormalization", "InstanceNormalization", "RMSNormalization", "LpNormalization")


def to_float16(source: onnx.ModelProto) -> onnx.ModelProto:
    """All that was float32 becomes float16, inputs too, but not the outputs. INT8 layers stay INT8.

    Norms stay in float32, between casts. Swin-T's inputs to them reach 472, whose square is past float16's range,
    and TensorRT computes each layer in the type of its tensors.
    """
    model = onnx.ModelProto()
    model.CopyFrom(source)
    graph = model.graph
    for tensor in graph.initializer:
        _halve(tensor)
    for node in graph.node:
        if node.op_type == "ConstantOfShape" and not node.attribute:  # whose default is a float32 zero
            node.attribute.append(helper.make_attribute("value", numpy_helper.from_array(np.zeros(1, np.float32))))
        for attribute in node.attribute:
            _halve(attribute.t)
            if node.op_type == "Cast" and attribute.name == "to" and attribute.i == TensorProto.FLOAT:
                attribute.i = TensorProto.FLOAT16
    _widen(graph)
    for port in filter(_is_float32, graph.input):
        port.type.tensor_type.elem_type = TensorProto.FLOAT16
    for port in filter(_is_float32, graph.output):
        half = f"{port.name}/float16"
        for names in (names for node in graph.node for names in (node.input, node.output)):
            names[:] = [half if name == port.name else name for name in names]
        graph.node.append(helper.make_node("Cast", [half], [port.name], to=TensorProto.FLOAT))
    del graph.value_info[:]
    return model


def _widen(graph: onnx.GraphProto) -> None:
    """Cast the inputs of each norm up, and its output down. Its gain and bias stay constants."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for at, node in reversed(list(enumerate(graph.node))):
        if node.op_type not in NORMS:
            continue
        result = node.output[0]
        node.output[0] = f"{result}/float32"
        graph.node.insert(at + 1, helper.make_node("Cast", node.output[:1], [result], to=TensorProto.FLOAT16))
        for number, name in enumerate(filter(None, node.input)):
            node.input[number] = wide = f"{result}/input{number}"
            if name in constants:
                values = numpy_helper.to_array(constants[name]).astype(np.float32)
                graph.initializer.append(numpy_helper.from_array(values, wide))
            else:
                graph.node.insert(at, helper.make_node("Cast", [name], [wide], to=TensorProto.FLOAT))
    used = {name for node in graph.node for name in node.input} | {port.name for port in graph.output}
    for at in reversed(range(len(graph.initializer))):
        if graph.initializer[at].name not in used:
            del graph.initializer[at]


def _is_float32(port: onnx.ValueInfoProto) -> bool:
    return port.type.tensor_type.elem_type == TensorProto.FLOAT


def _halve(tensor: TensorProto) -> None:
    if tensor.data_type == TensorProto.FLOAT:
        values, limits = numpy_helper.to_array(tensor), np.finfo(np.float16)
        sizes = np.clip(np.abs(values), limits.smallest_subnormal, limits.max)  # a scale must not become zero
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(np.sign(values) * sizes, np.float16), tensor.name))


def fixed(model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]]) -> onnx.ModelProto:
    """Set every axis of its inputs but the batch, in place, so that a runtime can work out all sizes when it loads."""
    for port in model.graph.input:
        for axis, size in zip(port.type.tensor_type.shape.dim[1:], shapes.get(port.name, ()), strict=False):
            axis.dim_value = size
    return model
