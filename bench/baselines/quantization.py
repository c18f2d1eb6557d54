"""RGB graphs in INT8, made by each runtime's own tools."""

import contextlib
import io
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx


def dynamic_onnx(source: Path, target: Path, reduce_range: bool) -> None:
    """Linear layers alone: ONNX Runtime's ConvInteger is slower than its float32 convolution."""
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)  # it advises through the root logger
    try:
        quantize_dynamic(source, target, ["MatMul"], per_channel=True, reduce_range=reduce_range)
    finally:
        logging.disable(logging.NOTSET)


def static_onnx(source: Path, target: Path, inputs: Sequence[np.ndarray], reduce_range: bool, hybrid: bool) -> None:
    model = onnx.load(source)
    weights = {tensor.name for tensor in model.graph.initializer}
    attention = [node.name for node in model.graph.node if node.op_type == "MatMul" and node.input[1] not in weights]
    floats = [] if hybrid else ["Add", "Mul", "LayerNormalization", "Conv"]
    onnx.save(_static(model, [{"pixels": each} for each in inputs], attention, floats, reduce_range), target)


def static_openvino(model: Any, inputs: Sequence[np.ndarray], reduce_range: bool, hybrid: bool) -> Any:
    attention = [
        node.get_friendly_name()
        for node in model.get_ops()
        if node.get_type_name() == "ScaledDotProductAttention"
        or (node.get_type_name() == "MatMul" and len(node.input(1).get_partial_shape()) > 2)
    ]
    return _static(model, inputs, attention, [] if hybrid else ["Add", "Multiply", "MVN", "Convolution"], reduce_range)


def _static(model: Any, inputs: Sequence[Any], attention: list[str], floats: list[str], reduce_range: bool) -> Any:
    """A transformer keeps its accuracy only with SmoothQuant, and with its attention and `floats` left in float."""
    import nncf

    logging.getLogger("nncf").setLevel(logging.ERROR)  # its own `set_log_level` would also change others' handlers
    advanced = nncf.AdvancedQuantizationParameters(
        overflow_fix=nncf.OverflowFix.ENABLE if reduce_range else nncf.OverflowFix.DISABLE,
        smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(matmul=0.5),
    )
    with contextlib.redirect_stdout(io.StringIO()):  # its progress bars would end up in the JSON
        return nncf.quantize(
            model,
            nncf.Dataset(inputs),
            subset_size=len(inputs),
            model_type=nncf.ModelType.TRANSFORMER if attention else None,
            ignored_scope=nncf.IgnoredScope(names=attention, types=floats, validate=False) if attention else None,
            advanced_parameters=advanced,
        )
