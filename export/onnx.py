"""Torch modules to ONNX graphs with a dynamic batch axis."""

import ast
import logging
import warnings
from collections import Counter
from collections.abc import Callable, Sequence

import onnx
import onnx.compose
import onnxscript.optimizer
import torch
from torch import Tensor, nn

from ..common.errors import ExportFailed
from ..models.classifier import Classifier
from ..models.transform import BlockTransform
from ..runtime.bundle.manifest import Tensor as Port

OPSET = 20  # LayerNormalization and Gelu are one node each
FOLD_LIMIT = 1 << 24  # elements; high enough that transposed weights and attention masks become constants


def trace(
    module: nn.Module,
    example: Sequence[Tensor],
    takes: Sequence[str],
    gives: Sequence[str],
    any_size: bool = False,
    operators: dict[Callable, Callable] | None = None,
) -> onnx.ModelProto:
    """With `any_size`, a four-axis input's height and width are dynamic too. `operators` give our own ones in ONNX."""
    axes = [dict.fromkeys(range(3 if any_size and x.ndim == 4 else 1), torch.export.Dim.DYNAMIC) for x in example]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            tuple(example),
            input_names=takes,
            output_names=gives,
            dynamic_shapes=tuple(axes),
            opset_version=OPSET,
            custom_translation_table=operators,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    onnxscript.optimizer.optimize(program.model, input_size_limit=FOLD_LIMIT, output_size_limit=FOLD_LIMIT)
    model = program.model_proto
    _name_layers(model.graph)
    for node in model.graph.node:  # stack traces, which name this machine's folders
        del node.metadata_props[:]
    del model.graph.value_info[:], model.graph.metadata_props[:]
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    if any_size:
        _, height, width, _ = model.graph.input[0].type.tensor_type.shape.dim
        height.dim_param, width.dim_param = "height", "width"
    return model


def _name_layers(graph: onnx.GraphProto) -> None:
    """Name each layer's product after its module. The exporter's own names are only a count of the nodes."""
    weights, calls = {tensor.name for tensor in graph.initializer}, Counter[str]()
    for node in graph.node:
        scopes = next((each.value for each in node.metadata_props if each.key == "pkg.torch.onnx.name_scopes"), None)
        if scopes and node.op_type in ("MatMul", "Conv") and node.input[1] in weights:
            module = ast.literal_eval(scopes)[-2]  # the last is the operator
            node.name = f"{module}:{calls[module]}" if calls[module] else module
            calls[module] += 1


def coefficients_graph(model: Classifier) -> onnx.ModelProto:
    try:
        return trace(model, [torch.zeros(2, *model.spec.shape)], ["coefficients"], ["logits"])
    except torch.onnx.OnnxExporterError as error:  # a few of timm's networks
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise ExportFailed(f"torch cannot write this network as ONNX with a free batch size: {cause}") from error


def pixels_graph(transform: BlockTransform, coefficients: onnx.ModelProto) -> onnx.ModelProto:
    """The `coefficients` graph with the block transform in front."""
    example = torch.zeros(2, *transform.size, 3, dtype=torch.uint8)
    return behind(trace(transform, [example], ["pixels"], ["blocks"]), coefficients)


def behind(front: onnx.ModelProto, back: onnx.ModelProto) -> onnx.ModelProto:
    """One graph, in which the outputs of `front` are the inputs of `back`, in order."""
    front = onnx.compose.add_prefix(front, "dct/", rename_inputs=False, rename_outputs=False)
    joints = [(given.name, taken.name) for given, taken in zip(front.graph.output, back.graph.input, strict=True)]
    return onnx.compose.merge_models(front, back, joints, producer_name="dcformer")


def port(value: onnx.ValueInfoProto, size: Sequence[int] = ()) -> Port:
    """`size` stands in for a dynamic height and width."""
    tensor, sides = value.type.tensor_type, iter(size)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    shape = [dim.dim_value or next(sides) for dim in tensor.shape.dim[1:]]
    return Port(name=value.name, dtype=dtype, shape=(None, *shape))
