"""A ViT's tensors out of its ONNX file, for the bundles of format 1 that hold them nowhere else."""

import mmap

import numpy as np

from ...common.errors import BackendUnavailable
from ..bundle.folder import Bundle
from ..bundle.manifest import Network

NODES_BYTES = 1 << 20  # a file starts with its nodes, and a ViT's class token is among the inputs of the first few


def no_kernels(bundle: Bundle) -> BackendUnavailable:
    return BackendUnavailable(f"{bundle.name} holds no network that it has kernels for")


def vit_from_onnx(bundle: Bundle, graph: str) -> tuple[Network, dict[str, np.ndarray]]:
    """The file keeps torch's names, but for a linear layer's matrix: that is what its bias is added to."""
    path = bundle.onnx(graph, "float32")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(b"backbone.cls_token", 0, NODES_BYTES) < 0:
            raise no_kernels(bundle)
    import onnx

    source = onnx.load(path).graph
    tensors = {each.name: onnx.numpy_helper.to_array(each) for each in source.initializer}
    makers = {output: node for node in source.node for output in node.output}
    for node in source.node:
        if node.op_type == "Add" and node.input[1].endswith(".bias"):
            product = makers[node.input[0]]
            if product.op_type == "MatMul" and product.input[1] in tensors:
                tensors[node.input[1].removesuffix("bias") + "weight"] = tensors[product.input[1]].T

    def reshaped_after(addend: str) -> list[int]:
        """The shape that a sum is given next."""
        for node in source.node:
            if node.op_type == "Reshape" and node.input[0] in makers and addend in makers[node.input[0]].input:
                return tensors.get(node.input[1], np.empty(0)).tolist()
        return []

    match reshaped_after("front.offset"), reshaped_after("backbone.blocks.0.attn.qkv.bias"):
        case [_, _, _, *block], [_, _, 3, heads, _] if {"backbone.cls_token", "stem.weight"} <= tensors.keys():
            tensors["front.matrix"] = tensors["front.matrix"].reshape(-1, *block)
            tensors["front.offset"] = tensors["front.offset"].reshape(block)
            return Network(architecture="vit", file=path.name, heads=heads, epsilon=1e-6), tensors
    raise no_kernels(bundle)
