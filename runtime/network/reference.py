"""What a transformer computes, in plain NumPy and float32: the answers that quicker ways of running it are held to."""

import numpy as np

from .blocks import MASKED, Attention, Embed, Layer, Merge, Mlp, Norm, Transformer


def output(network: Transformer, image: np.ndarray) -> np.ndarray:
    """The logits or the embedding for one image's coefficients."""
    x, pool = _embed(network.embed, image), network.pool
    for block in network.blocks:
        if isinstance(block, Merge):
            x = _linear(block.reduction, _norm(block.norm, x[block.order].reshape(-1, 4 * x.shape[1])))
            continue
        if windows := block.attention.windows:
            x = x[windows.order]
        x += _attention(block.attention, x)
        x += _mlp(block.mlp, x)
    pooled = np.concatenate([_norm(pool.norm, x[first : first + count]).mean(0) for first, count in pool.runs])
    return _linear(pool.head, pooled) if pool.head else pooled


def _linear(layer: Layer, x: np.ndarray) -> np.ndarray:
    return x @ layer.weight.T + layer.bias


def _norm(norm: Norm, x: np.ndarray) -> np.ndarray:
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + norm.epsilon) * norm.weight + norm.bias


def _embed(embed: Embed, image: np.ndarray) -> np.ndarray:
    (rows, columns), side = embed.grid, embed.patch
    patches = image[: rows * side, : columns * side].reshape(rows, side, columns, -1).swapaxes(1, 2)
    x = _linear(embed.stem, np.pad(patches.reshape(rows * columns, -1), ((embed.prefix, 0), (0, 0))))
    x = x if embed.offsets is None else x + embed.offsets
    return _norm(embed.norm, x) if embed.norm else x


def _attention(block: Attention, x: np.ndarray) -> np.ndarray:
    windows, depth = block.windows, x.shape[1] // block.heads
    area = windows.regions.shape[1] if windows else len(x)
    qkv = _linear(block.qkv, _norm(block.norm, x)).reshape(-1, area, 3, block.heads, depth)
    query, key, value = qkv.transpose(2, 0, 3, 1, 4)  # each [windows, heads, area, depth]
    scores = query @ key.swapaxes(2, 3) * depth**-0.5
    if windows:
        scores += windows.position_bias
        scores += np.float32(MASKED) * (windows.regions[:, None, :, None] != windows.regions[:, None, None, :])
    shares = np.exp(np.maximum(scores - scores.max(3, keepdims=True), -60))  # subnormal numbers are slow
    mixed = shares @ value / shares.sum(3, keepdims=True)
    return _linear(block.out, mixed.swapaxes(1, 2).reshape(x.shape))


def _mlp(block: Mlp, x: np.ndarray) -> np.ndarray:
    """NumPy has no erf. GELU's form with tanh is within 0.0005 of it."""
    x = _linear(block.fc1, _norm(block.norm, x))
    half_logit = 0.851 * x if block.nonlinearity == "quick_gelu" else x * (0.7978846 + 0.0356774 * x * x)
    return _linear(block.fc2, x * (0.5 + 0.5 * np.tanh(half_logit)))
