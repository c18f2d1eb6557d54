"""Each kind of step against NumPy, on the instruction set in use. It needs no torch, so that an emulator can run it."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from dcformer.runtime.backends.numba import weights
from dcformer.runtime.backends.numba.kernels import attention, convolution, dispatch, linear, maps, quantize, winograd
from dcformer.runtime.backends.numba.kernels.activation import activation_table
from dcformer.runtime.backends.numba.kernels.rows import Normalize
from dcformer.runtime.backends.numba.kernels.tiles import MAX_ROWS, SHORT_SUMS
from dcformer.runtime.backends.numba.kernels.vectors import ISA, PANEL
from dcformer.runtime.backends.numba.schedule import Schedule, aligned
from dcformer.runtime.network.blocks import Layer, Norm
from dcformer.runtime.network.detr import Levels

NONLINEARITIES = {
    "gelu": np.vectorize(lambda x: x * math.erfc(-x / math.sqrt(2)) / 2),
    "quick_gelu": lambda x: x * (1 + np.tanh(0.851 * x)) / 2,
}


def at(array):
    assert array.flags.c_contiguous
    return array.ctypes.data


def run(*steps):
    schedule, own = Schedule.of([[list(steps)]]), aligned(dispatch.RESERVED)
    dispatch.work(schedule.steps, schedule.chains, 0, 0, at(own), 0, np.zeros(16, np.int64), True)


def unpacked(panels, inputs, group, width):
    """The whole numbers [outputs, inputs] in some panels, and the three rows of floats after them."""
    rows = np.ascontiguousarray(panels.view(np.int32).reshape(len(panels), -1, width).swapaxes(1, 2))
    rows = rows.reshape(len(panels) * width, -1)
    quads = rows[:, :-3].reshape(len(rows), inputs // group, -1)[..., -(group // 4) :]
    return quads.copy().view(np.int8).reshape(len(rows), inputs).astype(float), rows[:, -3:].view(np.float32).T


def product(x, layer, finish=linear.STORE, table=None, by_slice=False):
    """A linear step's result, and the exact product of the operands as it rounded them."""
    (rows, inputs), outputs, x = x.shape, len(layer.bias), np.ascontiguousarray(x, np.float32)
    group, panels, out = quantize.group_size(inputs), weights.byte_panels(layer), np.ones((rows + 1, outputs), "f")
    packed, steps = aligned(inputs * (rows + 4)), np.zeros((inputs // group + 1, MAX_ROWS), np.float32)
    rounded = np.zeros(x.shape)
    for row in range(rows):
        run(quantize.Quantize(at(x[row]), 1, inputs, group, at(packed), at(steps)))
        rounded[row] = (packed[:inputs] - float(ISA.middle)) * steps[:-1, 0].repeat(group) + steps[-1, 0]
    strides = (linear.SLICE_BYTES, rows * linear.SLICE_BYTES) if by_slice else (4 * outputs, linear.SLICE_BYTES)
    operands = at(packed), at(steps), rows, inputs, group, at(panels), outputs
    run(
        quantize.Quantize(at(x), rows, inputs, group, at(packed), at(steps)),
        linear.Linear(*operands, at(out), *strides, finish, 0 if table is None else at(table)),
    )
    assert (out[rows] == 1).all()
    whole, (scales, *_) = unpacked(panels, inputs, group, PANEL)
    return out[:rows], rounded @ (whole * scales[:, None]).T + layer.bias


@pytest.mark.parametrize("rows", [1, 2, 4, 5, 6, 9, 13, 14, 25, 49, 100, MAX_ROWS])
@pytest.mark.parametrize("finish", ["store", "by slice", "relu", "add", *NONLINEARITIES])
def test_a_linear_layer_gives_the_product_of_its_rounded_operands(rows, finish):
    random = np.random.default_rng(rows)
    x = random.normal(0.3, 1, (rows, 96)) * 2.0 ** random.integers(-3, 2, (rows, 1))
    layer = Layer(random.normal(0, 0.15, (64, 96)).astype("f"), random.normal(size=64).astype("f"))
    index = random.permutation(rows).astype(np.int32)
    if finish in NONLINEARITIES:
        options, finished = (linear.ACTIVATE, activation_table(finish)), NONLINEARITIES[finish]
    else:
        options, finished = {
            "store": ((), lambda y: y),
            "by slice": ((linear.STORE, None, True), lambda y: y.reshape(rows, 2, 32).swapaxes(0, 1).reshape(rows, 64)),
            "relu": ((linear.RELU,), lambda y: y.clip(0)),
            "add": ((linear.ADD, index), lambda y: y[index.argsort()] + 1),
        }[finish]

    found, exact = product(x, layer, *options)

    np.testing.assert_allclose(found, finished(exact), atol=1.5e-3 if finish in NONLINEARITIES else 1e-4)
    assert np.linalg.norm(exact - x @ layer.weight.T - layer.bias) < 0.025 * np.linalg.norm(exact)


def extremes(inputs):
    """Rows that drive sums as far as they can go when they meet themselves: runs of one size, and of either sign."""
    places, random = np.arange(inputs), np.random.default_rng(0)
    runs = [places % 64 < length for length in (1, 2, 3, 4, 8, 17, 32, 64)]
    rows = [*runs, *(run * (places // 2 % 2 == half) for run in runs[3:] for half in (0, 1))]
    rows += [(-1) ** places, (-1) ** (places // 2), *random.choice([-1, 1], (6, inputs))]
    rows += [*random.normal(size=(6, inputs)) ** 3]
    return np.concatenate([rows, np.negative(rows, dtype=float)]).astype(np.float32)


@pytest.mark.parametrize("inputs", [32, 96, 128, 4096])
@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
def test_no_product_of_a_linear_layer_saturates(inputs, size):
    rows = extremes(inputs)
    found, exact = product(size * rows, Layer(rows, np.zeros(len(rows), np.float32)))
    lengths = np.linalg.norm(rows, axis=1)
    assert (np.abs(found - exact) <= 1e-4 * size * np.outer(lengths, lengths)).all()
    np.testing.assert_allclose(np.diag(found), size * lengths**2, rtol=0.03)


def test_a_token_of_zeros_gives_the_biases():
    layer = Layer(np.zeros((32, 64), np.float32), np.arange(32, dtype=np.float32))
    np.testing.assert_allclose(product(np.zeros((1, 64)), layer)[0][0], layer.bias, atol=1e-9)


@pytest.mark.parametrize("epsilon", [1e-12, 1e-5, 1e-2])
def test_a_norm_takes_its_rows_by_index_and_has_its_own_epsilon(epsilon):
    random = np.random.default_rng(0)
    x, index = random.normal(0, 1e-3, (12, 32)).astype("f"), random.permutation(12).astype(np.int32)
    norm, out = Norm(*random.normal(size=(2, 128)).astype("f"), epsilon), np.zeros((3, 128), np.float32)
    run(Normalize(at(x), at(index), 3, 4, 32, at(packed := weights.norm_weights(norm)), at(out)))
    joined = x[index].reshape(3, 128)
    standard = (joined - joined.mean(1, keepdims=True)) / np.sqrt(joined.var(1, keepdims=True) + packed[-1])
    np.testing.assert_allclose(out, standard * norm.weight + norm.bias, atol=1e-4)


@pytest.mark.parametrize(("count", "area"), [(4, 4), (25, 25), (32, 32), (49, 49), (1, 197), (144, 144)])
@pytest.mark.parametrize("slices", [1, 2, 3])
def test_attention_is_a_softmax_in_powers_of_two(count, area, slices):
    random, depth = np.random.default_rng(area), 32 * slices
    q, k, v = operands = random.normal(size=(3, area, depth)).astype(np.float32)
    planes = np.full((3 * slices * area + 32, 32), np.nan, np.float32)  # what lies past the end must not matter
    planes[:-32] = operands.reshape(3, area, slices, 32).swapaxes(1, 2).reshape(-1, 32)
    bias = random.choice([0, 2, -150], (count, area)).astype(np.float32)
    tables = np.pad(bias, ((0, -count % PANEL), (0, 0))).reshape(-1, PANEL, area).swapaxes(1, 2).copy()
    out, scratch = np.zeros((count, depth), np.float32), aligned(attention.scratch_bytes(depth, area))
    plane = area * linear.SLICE_BYTES
    queries, keys, values = (at(planes) + n * slices * plane for n in range(3))

    run(
        attention.Attend(
            queries, count, plane, keys, values, area, plane, 1, slices, 0, at(tables), at(scratch), at(out), depth
        )
    )

    scores = q[:count] @ k.T + bias
    shares = 2.0 ** (scores - scores.max(1, keepdims=True))
    np.testing.assert_allclose(out, shares / shares.sum(1, keepdims=True) @ v, atol=5e-4)


def levels(channels, step):
    return Levels(np.full(channels, step, np.float32), *np.zeros((2, channels), np.float32))


def windows(x, side, stride=1):
    """[pixels, side * side * channels]"""
    each = sliding_window_view(x, (side, side), (0, 1))[::stride, ::stride].transpose(0, 1, 3, 4, 2)
    return each.reshape(-1, side * side * x.shape[2]).astype(float)


def convolved(x, panels, side, stride, out, finish):
    outputs, scratch = out.shape[1], aligned(convolution.PLACES_BYTES + 4 * out.shape[1])
    pixels, source = (0, len(out), -(-(x.shape[1] - side + 1) // stride)), (at(x), x.strides[0], x.shape[2])
    run(convolution.Convolve(at(scratch), *pixels, *source, side, stride, at(panels), outputs, at(out), 0, finish))
    return out


def rounded_weights(layer):
    """What a convolution's weights become, as [outputs, side * side * inputs], and its panels for floats."""
    _, inputs, side, _ = layer.weight.shape
    panels, count = weights.convolution_panels(layer, levels(inputs, 1), None, None), side * side * inputs
    whole, (scales, *_) = unpacked(panels, count, convolution.GROUP if SHORT_SUMS else count, convolution.WIDE)
    return whole * scales[:, None].astype(float), panels


@pytest.mark.parametrize("finish", [convolution.BYTE, convolution.ONTO, convolution.FLOAT])
@pytest.mark.parametrize(("side", "stride"), [(1, 1), (1, 2), (3, 1), (3, 2)])
@pytest.mark.parametrize(("rows", "columns", "inputs"), [(1, 1, 64), (5, 7, 64), (19, 17, 192)])
def test_a_convolution_gives_the_product_of_its_rounded_weights(rows, columns, inputs, side, stride, finish):
    random, outputs = np.random.default_rng(rows), 128
    x = random.integers(0, 256, (rows + side - 1, columns + side - 1, inputs), np.uint8)
    weight = random.normal(0, 0.5 / (side * inputs**0.5), (outputs, inputs, side, side)).astype(np.float32)
    layer = Layer(weight, random.normal(50, 50, outputs).astype(np.float32))
    rounded, _ = rounded_weights(layer)
    expected = windows(x, side, stride) @ rounded.T + layer.bias
    out = random.integers(0, 256, (len(expected) + 1, outputs)).astype("f" if finish == convolution.FLOAT else "B")
    before, gives = out.copy(), levels(outputs, 2) if finish != convolution.FLOAT else None
    onto = levels(outputs, 0.5) if finish == convolution.ONTO else None

    convolved(x, weights.convolution_panels(layer, levels(inputs, 1), gives, onto), side, stride, out[:-1], finish)

    if gives:
        expected = ((expected + 0.5 * before[:-1] * bool(onto)) / 2).clip(0, 255)
    np.testing.assert_allclose(out[:-1], expected, atol=0.501 if gives else 1e-2)
    np.testing.assert_array_equal(out[-1], before[-1])
    assert np.linalg.norm(rounded - weight.transpose(0, 2, 3, 1).reshape(outputs, -1)) < 0.03 * np.linalg.norm(weight)


@pytest.mark.parametrize(("side", "inputs"), [(1, 64), (1, 2048), (3, 64), (4, 12)])
def test_no_product_of_a_convolution_saturates(side, inputs):
    """Each row of weights meets the bytes that make its sum largest, and those that make it smallest."""
    rows = extremes(side * side * inputs)
    layer = Layer(rows.reshape(-1, side, side, inputs).transpose(0, 3, 1, 2), np.zeros(len(rows), np.float32))
    rounded, panels = rounded_weights(layer)
    x = (255 * np.concatenate([rounded > 0, rounded >= 0])).astype(np.uint8).reshape(-1, side, inputs)
    found = convolved(x, panels, side, side, np.zeros((2 * len(rows), len(rows)), np.float32), convolution.FLOAT)
    assert (np.abs(found - windows(x, side, side) @ rounded.T) <= 1e-2 * np.abs(rows).sum(1)).all()


@pytest.mark.parametrize(("rows", "columns", "inputs"), [(1, 1, 64), (2, 12, 64), (5, 7, 128), (4, 1, 64)])
def test_winograds_squares_give_the_plain_convolution_of_six_bits(rows, columns, inputs):
    random, outputs = np.random.default_rng(rows), 128
    x = random.integers(0, 80, (rows + 4, columns + 2, inputs), np.uint8)  # the last two rows must not matter
    weight = random.normal(0, 1 / inputs**0.5, (outputs, inputs, 3, 3)).astype(np.float32)
    layer = Layer(weight, random.normal(250, 50, outputs).astype(np.float32))
    expected = windows(x[:-2].clip(0, winograd.TOP), 3) @ weight.transpose(0, 2, 3, 1).reshape(outputs, -1).T
    out, scratch = np.full((rows + 1, columns, outputs), 7, np.uint8), aligned(winograd.scratch_bytes(12, inputs))
    panels = weights.winograd_panels(layer, levels(inputs, 1), levels(outputs, 2))

    run(winograd.Winograd(at(scratch), rows, columns, at(x), x.strides[0], inputs, at(panels), outputs, at(out)))

    errors = out[:-1].reshape(-1, outputs) - ((expected + layer.bias) / 2).clip(0, 255)
    assert np.abs(errors).max() < 10 and np.abs(errors).mean() < 1.5  # the terms' weights are rounded
    assert (out[-1] == 7).all()


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (4, 7), (9, 2)])
def test_pooling_takes_the_largest_of_nine(rows, columns):
    x = np.random.default_rng(rows).integers(0, 256, (rows, columns, 128), np.uint8)
    expected = windows(np.pad(x, ((1, 1), (1, 1), (0, 0))), 3, 2).reshape(-1, 9, 128).max(1)
    out = np.zeros(expected.shape, np.uint8)
    run(maps.MaxPool(at(x), 0, rows, columns, 128, 0, (rows + 1) // 2, at(out)))
    np.testing.assert_array_equal(out, expected)
