"""INT8 in the ONNX file itself, as Q/DQ nodes with zero point 0, which OpenVINO, ONNX Runtime and TensorRT all read.

Only the backbone's linear layers are quantised. Their inputs have a few channels far larger than the rest, and
GELU's output is one-sided, so each channel is first scaled (after SmoothQuant, Xiao et al., 2023) and the whole
is shifted to fill the range. The weights and the bias make up for both. A network that has no such layers gets
plain INT8 in its convolutions.
"""

from collections.abc import Callable, Iterable, Mapping
from itertools import dropwhile

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..common.errors import ExportFailed
from .parity import cpu_session

Ranges = Mapping[str, np.ndarray]  # by the name of a layer's node, [2, inputs]: each channel's low and high
SMOOTHING = 0.75  # how much of the evening out falls to the inputs; at 0.5 the error in the logits doubles
FLOOR = 0.9  # no channel is taken to be narrower than this quantile of its layer's


def _linear_layers(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Products with a constant matrix, from the first norm on: before it, DC would drown the other inputs."""
    matrices = {tensor.name for tensor in model.graph.initializer if len(tensor.dims) == 2}
    nodes = dropwhile(lambda node: node.op_type != "LayerNormalization", model.graph.node)
    return [node for node in nodes if node.op_type == "MatMul" and node.input[1] in matrices]


def _channel_axis(node: onnx.NodeProto) -> int:
    return 1 if node.op_type == "Conv" else -1


def _layers(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """A first convolution reads the picture, and a grouped one is cheap and loses most: both stay as they are."""
    weights = {tensor.name for tensor in model.graph.initializer}
    convolutions = [node for node in model.graph.node if node.op_type == "Conv" and node.input[1] in weights][1:]
    return _linear_layers(model) or [
        node for node in convolutions if all(each.i == 1 for each in node.attribute if each.name == "group")
    ]


def measure_ranges(model: onnx.ModelProto, inputs: Iterable[np.ndarray]) -> Ranges:
    """The extremes of each linear layer's input channels, over all the images."""
    probed = onnx.ModelProto()
    probed.CopyFrom(model)
    layers = _layers(model)
    names = [node.input[0] for node in layers]
    if not names:
        return {}
    distinct = list(dict.fromkeys(names))
    probed.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in distinct)
    session = cpu_session(probed.SerializeToString())
    extremes = []
    for image in inputs:
        seen = dict(zip(distinct, session.run(distinct, {model.graph.input[0].name: image[None]}), strict=True))
        channels_last = (np.moveaxis(seen[node.input[0]], _channel_axis(node), -1) for node in layers)  # pyright: ignore
        tokens = (x.reshape(-1, x.shape[-1]) for x in channels_last)
        extremes.append([np.stack([x.min(0), x.max(0)]) for x in tokens])
    by_layer = zip(layers, zip(*extremes, strict=True), strict=True)
    return {node.name: np.stack([np.min(seen, (0, 1)), np.max(seen, (0, 1))]) for node, seen in by_layer}


def quantize(source: onnx.ModelProto, ranges: Ranges) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(source)
    graph = model.graph
    layers = _layers(model)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    inputs = {(node.name, constants[node.input[1]].dims[node.op_type == "Conv"]) for node in layers}
    if odd := inputs ^ {(name, limits.shape[1]) for name, limits in ranges.items()}:
        raise ExportFailed(
            f"the INT8 ranges were measured on another graph, unlike this in {min(odd)[0]}; measure them again"
        )
    by_output = {node.output[0]: ranges[node.name] for node in layers}
    nodes, added = [], {}
    for node in graph.node:
        if node.output[0] in by_output:
            weight = numpy_helper.to_array(constants[node.input[1]])
            layer = _quantized_convolution if node.op_type == "Conv" else _quantized_layer
            nodes += layer(node, weight, by_output[node.output[0]], added)
        else:
            nodes.append(node)
    used = {name for node in nodes for name in node.input}  # two layers may share a weight
    kept = [tensor for name, tensor in constants.items() if name in used]
    tensors = [*kept, *(numpy_helper.from_array(array, name) for name, array in added.items())]
    model.graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors))
    return model


def _quantized_layer(
    node: onnx.NodeProto, weight: np.ndarray, limits: np.ndarray, constants: dict[str, np.ndarray]
) -> list[onnx.NodeProto]:
    low, high = limits.astype(np.float32)
    reach = np.maximum(high - low, np.quantile(high - low, FLOOR))  # a channel may be quiet only on these images
    smooth = reach**SMOOTHING / np.maximum(np.abs(weight).max(1), 1e-5) ** (1 - SMOOTHING)
    lowest = np.minimum(low / smooth, 0).min()
    scale = (np.maximum(high / smooth, 0).max() - lowest) / 254
    shift = (-127 - np.round(lowest / scale)) * scale  # whole steps, so that 0 stays exact
    weight = weight * smooth[:, None]
    weight_scale = np.maximum(np.abs(weight).max(0), 1e-12) / 127
    rounded = np.round(weight / weight_scale)
    values = {
        "gain": 1 / smooth,
        "shift": np.array(shift, np.float32),
        "scale": np.array(scale, np.float32),
        "zero": np.zeros((), np.int8),
        "weight": rounded.astype(np.int8),
        "weight_scale": weight_scale,
        "weight_zero": np.zeros(len(weight_scale), np.int8),
        "offset": -shift * weight_scale * rounded.sum(0),
    }
    step = _steps(node, values, constants)
    return [
        step("Mul", "x gain", "scaled"),
        step("Add", "scaled shift", "centred"),
        step("QuantizeLinear", "centred scale zero", "bytes"),
        step("DequantizeLinear", "bytes scale zero", "left"),
        step("DequantizeLinear", "weight weight_scale weight_zero", "right", axis=1),
        step("MatMul", "left right", "product"),
        step("Add", "product offset", ""),
    ]


def _quantized_convolution(
    node: onnx.NodeProto, weight: np.ndarray, limits: np.ndarray, constants: dict[str, np.ndarray]
) -> list[onnx.NodeProto]:
    """A shift would not hold in its padding."""
    weight_scale = np.maximum(np.abs(weight).max((1, 2, 3)), 1e-12) / 127
    values = {
        "scale": np.array(max(np.abs(limits).max(), 1e-6) / 127, np.float32),
        "zero": np.zeros((), np.int8),
        "weight": np.round(weight / weight_scale[:, None, None, None]).astype(np.int8),
        "weight_scale": weight_scale,
        "weight_zero": np.zeros(len(weight_scale), np.int8),
    }
    step = _steps(node, values, constants)
    nodes = [
        step("QuantizeLinear", "x scale zero", "bytes"),
        step("DequantizeLinear", "bytes scale zero", "left"),
        step("DequantizeLinear", "weight weight_scale weight_zero", "right", axis=0),
    ]
    node.input[:2] = [each.output[0] for each in nodes[1:]]
    return [*nodes, node]


def _steps(
    node: onnx.NodeProto, values: dict[str, np.ndarray], constants: dict[str, np.ndarray]
) -> Callable[..., onnx.NodeProto]:
    """Add `values` to the constants, and give a maker of nodes in which "x" is the input and "" the output."""
    out = node.output[0]
    constants |= {f"{out}/{name}": value for name, value in values.items()}

    def step(operator: str, inputs: str, output: str, **attributes: int) -> onnx.NodeProto:
        names = [node.input[0] if name == "x" else f"{out}/{name}" for name in inputs.split()]
        return helper.make_node(operator, names, [f"{out}/{output}" if output else out], **attributes)  # pyright: ignore[reportArgumentType]

    return step
