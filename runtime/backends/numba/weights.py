"""A network's tensors, packed as the kernels read them.

With 32-bit sums, nothing can overflow under 65,000 inputs. With short sums, each output's weights are scaled until
two things hold for any bytes that can meet them:

- A pair of products is exact in 16 bits: the pair's weights, and their sum, are within 128.
- A group's sum of (byte - 128) × weight is within 32,767. For a linear layer, that follows from the Euclidean lengths
  of both operands (Cauchy and Schwarz). A convolution's bytes can be anything, so there it follows from the sum of the
  weights' sizes.

The instruction multiplies the bytes as they are. So each sum starts from -128 times its weights' sum, and wraps around.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...network.blocks import MASKED, Layer, Norm, Windows
from ...network.detr import Levels
from .kernels import convolution, quantize, winograd
from .kernels.convolution import WIDE
from .kernels.linear import SLICE
from .kernels.tiles import SHORT_SUMS
from .kernels.vectors import ISA, PANEL

LOG2_E = math.log2(math.e)
LARGEST_SUM = 32767


def norm_weights(norm: Norm) -> np.ndarray:
    return np.concatenate([norm.weight, norm.bias, [norm.epsilon]], dtype=np.float32)


def _whole_slices(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    missing = -len(layer.bias) % SLICE
    return (np.pad(layer.weight, ((0, missing), (0, 0))) if missing else layer.weight), np.pad(layer.bias, (0, missing))


def _short_sums(values: np.ndarray, group: int) -> np.ndarray:
    """[outputs, inputs] to [outputs, groups, 2], as the instruction adds them up."""
    halves = np.eye(2, dtype=values.dtype)[np.arange(group) // 2 % 2]
    return (values.reshape(-1, group) @ halves).reshape(len(values), -1, 2)


def _scales(weight: np.ndarray) -> np.ndarray:
    """For each row, the finest step at which the instruction takes its weights."""
    peak = np.abs(weight).max(1)
    if SHORT_SUMS:  # rounding moves each of a pair by less than 1
        peak = np.maximum(peak, np.abs(weight[:, ::2] + weight[:, 1::2]).max(1))
    return np.maximum(peak, 1e-15) / 127


def _panels(rounded: np.ndarray, group: int, columns: np.ndarray, width: int) -> np.ndarray:
    """One row of bytes for each panel: int8 [inputs / 4, width, 4], then its share of each of the float32 `columns`."""
    quads = rounded.astype(np.int8, order="C").view(np.int32)
    if SHORT_SUMS:
        starts = (-ISA.middle * _short_sums(rounded, group)).astype(np.int32).astype(np.int16).view(np.int32)
        quads = np.concatenate([starts, quads.reshape(len(quads), -1, group // 4)], 2).reshape(len(quads), -1)
    rows = np.concatenate([quads, np.ascontiguousarray(columns.T, np.float32).view(np.int32)], 1)
    return rows.reshape(len(rows) // width, width, -1).swapaxes(1, 2).reshape(len(rows) // width, -1).view(np.uint8)


def float_panels(layer: Layer) -> np.ndarray:
    """[panels, 1 + inputs, PANEL], the biases first."""
    matrix = np.column_stack(_whole_slices(layer)[::-1])
    return matrix.reshape(-1, PANEL, matrix.shape[1]).transpose(0, 2, 1)


def byte_panels(layer: Layer) -> np.ndarray:
    """With scales, scaled sums and biases."""
    weight, bias = _whole_slices(layer)
    scale, group = _scales(weight), quantize.group_size(weight.shape[1])
    if SHORT_SUMS:
        reach = LARGEST_SUM / quantize.LENGTH - quantize.rounding_length(group)
        scale = np.maximum(scale, np.sqrt(_short_sums(np.square(weight), group).max((1, 2))) / reach)
    rounded = np.rint(weight / scale[:, None])
    return _panels(rounded, group, np.stack([scale, scale * rounded.sum(1), bias]), PANEL)


def _keep_sums(rounded: np.ndarray, exact: np.ndarray) -> None:
    """Neighbouring pixels are alike, so round a few of [outputs, taps, inputs] the other way, to keep sums of taps."""
    errors = exact - rounded
    excess = np.rint(errors.sum(1))
    while len((at := np.nonzero(excess))[0]):
        sign = np.sign(excess[at])
        tap = (at[0], (errors[at[0], :, at[1]] * sign[:, None]).argmax(1), at[1])
        rounded[tap] = np.clip(rounded[tap] + sign, -127, 127)
        errors[tap] -= sign
        excess[at] -= sign


def convolution_panels(layer: Layer, takes: Levels, gives: Levels | None, onto: Levels | None) -> np.ndarray:
    """For bytes in `takes` to bytes in `gives`, or to floats. The bias makes up for what rounding does on average."""
    outputs, _, side, _ = layer.weight.shape
    weight = np.multiply(layer.weight.transpose(0, 2, 3, 1), takes.step, order="C").reshape(outputs, -1)
    scale, group = _scales(weight), convolution.GROUP
    if SHORT_SUMS:
        reach = LARGEST_SUM // ISA.middle - group // 2
        scale = np.maximum(scale, _short_sums(np.abs(weight), group).max((1, 2)) / reach)
    rounded = np.rint(weight / scale[:, None])
    if side > 1:
        _keep_sums(
            rounded.reshape(outputs, side * side, -1), (weight / scale[:, None]).reshape(outputs, side * side, -1)
        )
    mean, zero = (np.tile(each, side * side) for each in (takes.mean / takes.step, takes.zero))
    bias = layer.bias + np.einsum("oi,i", weight, mean) - scale * np.einsum("oi,i", rounded, mean + zero - ISA.middle)
    columns = np.stack([scale, bias - onto.zero * onto.step, onto.step] if onto else [scale, bias, 0 * bias])
    if gives is None:
        return _panels(rounded, group, columns, WIDE)
    columns = columns / gives.step
    columns[1] += gives.zero
    order = _packed_order(outputs)
    return _panels(rounded[order], group, columns[:, order], WIDE)


def winograd_panels(layer: Layer, takes: Levels, gives: Levels) -> np.ndarray:
    """[panels, TERMS, bytes], between two maps that follow a ReLU. Each term's weights have scales of their own."""
    order = _packed_order(len(layer.bias))
    weight, bias = (layer.weight / gives.step[:, None, None, None])[order], (layer.bias / gives.step)[order]
    terms = (np.kron(winograd.FILTER, winograd.FILTER) @ weight.reshape(-1, 9).T).reshape(
        winograd.TERMS, len(bias), -1, 1, 1
    )
    panels = []
    for n, term in enumerate(terms):
        adds = n == winograd.SUM_TERM  # this one goes into all four outputs as it is
        levels = Levels(takes.step, np.full_like(takes.step, 0 if adds else winograd.MIDDLE), 4 * takes.mean * adds)
        panels.append(convolution_panels(Layer(term, bias * adds), levels, None, None))
    return np.stack(panels, 1)


def _packed_order(outputs: int) -> np.ndarray:
    return (np.arange(0, outputs, WIDE)[:, None] + ISA.packed_order).ravel()


@dataclass(frozen=True)
class AttentionBiases:
    tables: np.ndarray  # [masks, heads, groups of PANEL queries, key, PANEL]; windows share at most four masks
    mask_of_window: np.ndarray

    @classmethod
    def of(cls, windows: Windows) -> "AttentionBiases":
        patterns, mask_of_window = np.unique(windows.regions, axis=0, return_inverse=True)
        apart = patterns[:, None, :, None] != patterns[:, None, None, :]
        biases = ((windows.position_bias + MASKED * apart) * LOG2_E).astype(np.float32)
        masks, heads, area, _ = biases.shape
        padded = np.pad(biases, ((0, 0), (0, 0), (0, -area % PANEL), (0, 0)))
        return cls(padded.reshape(masks, heads, -1, PANEL, area).swapaxes(3, 4), mask_of_window.reshape(-1))
