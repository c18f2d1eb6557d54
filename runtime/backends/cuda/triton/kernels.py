"""The Triton kernels. Products take float16 and accumulate in float32; norms and the softmax are float32.

No kernel is spent on a LayerNorm or on moving tokens. Whatever writes tokens also writes their `moments` (the sum
and the sum of squares of each tile's columns), and puts each token at the place where the next layer wants it.
A norm's centring, gain and bias are in the next layer's weights, which leaves one factor for each row.

With `CHAINED` (Hopper and later), a kernel starts while the one before still runs, and waits where it needs its data.
"""

# Triton reads the annotations itself, and its tensors are no Python types.
# ruff: noqa: ANN001, ANN201, ANN202
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false, reportOperatorIssue=false
# pyright: reportCallIssue=false

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ....network import blocks
from . import weights

EPSILON = tl.constexpr(weights.EPSILON)
MASKED = tl.constexpr(blocks.MASKED)
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _take_turn(CHAINED: tl.constexpr):
    if CHAINED:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def _norm_factor(moments, rows, WIDTH: tl.constexpr, PARTS: tl.constexpr):
    """One over each row's standard deviation, as a column."""
    parts = tl.arange(0, triton.next_power_of_2(PARTS))[None, :]
    at = moments + (rows[:, None] * PARTS + parts) * 2
    mean = tl.sum(tl.load(at, parts < PARTS, 0.0), 1) / WIDTH
    square = tl.sum(tl.load(at + 1, parts < PARTS, 0.0), 1) / WIDTH
    return tl.rsqrt(tl.maximum(square - mean * mean, 0.0) + EPSILON)[:, None]


@triton.jit
def _store_moments(moments, at, values, live):
    tl.store(moments + 2 * at, tl.sum(values, 1), live)
    tl.store(moments + 2 * at + 1, tl.sum(values * values, 1), live)


@triton.jit
def _gelu(x):
    """x·Φ(x), with Φ as a logistic curve over an odd cubic. It is within 5e-4, as float16's rounding is at 1."""
    return tl.fdiv(x, 1 + tl.exp2(x * (-1.5957691216 * LOG2_E - 0.0713548163 * LOG2_E * x * x)))


@triton.jit(do_not_specialize=["count", "tokens"])
def embed(
    x, weight, bias, gain, shift, places, out, out_moments, count, tokens,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, ROWS: tl.constexpr, CHAINED: tl.constexpr,
):  # fmt: skip
    """The stem, whose outputs have been centred, and its norm."""
    _take_turn(CHAINED)
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.arange(0, triton.next_power_of_2(OUTPUTS))
    live, wanted = rows < count, columns < OUTPUTS
    y = tl.zeros((ROWS, triton.next_power_of_2(OUTPUTS)), tl.float32)
    for start in range(0, INPUTS, 64):
        depth = start + tl.arange(0, 64)
        a = tl.load(x + rows[:, None] * INPUTS + depth[None, :], live[:, None] & (depth < INPUTS)[None, :], 0.0)
        b = tl.load(
            weight + columns[None, :] * INPUTS + depth[:, None], wanted[None, :] & (depth < INPUTS)[:, None], 0.0
        )
        y = tl.dot(a, b, y)
    y += tl.load(bias + columns, wanted, 0.0)[None, :]
    y *= tl.rsqrt(tl.sum(y * y, 1) / OUTPUTS + EPSILON)[:, None]
    y = y * tl.load(gain + columns, wanted, 0.0)[None, :] + tl.load(shift + columns, wanted, 0.0)[None, :]
    y = tl.where(tl.abs(y) < 65504.0, y, 0.0)  # images share attention's tiles, so a NaN in one would spread
    to = rows - rows % tokens + tl.load(places + rows % tokens)
    tl.store(out + to[:, None] * OUTPUTS + columns[None, :], y, live[:, None] & wanted[None, :])
    _store_moments(out_moments, to, y, live)


@triton.jit(do_not_specialize=["count", "tokens"])
def linear(
    x, moments, weight, bias, residual, places, out, out_moments, count, tokens,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, PARTS: tl.constexpr, GELU: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, CHAINED: tl.constexpr,
):  # fmt: skip
    """out[places] = residual + gelu(norm(x) · weightᵀ + bias). A step whose argument is None is left out."""
    tiles: tl.constexpr = (OUTPUTS + COLUMNS - 1) // COLUMNS
    tile = tl.program_id(0) % tiles  # neighbours share their rows, which then come from the cache
    rows = tl.program_id(0) // tiles * ROWS + tl.arange(0, ROWS)
    columns = tile * COLUMNS + tl.arange(0, COLUMNS)
    live, wanted = rows < count, columns < OUTPUTS
    rows = tl.minimum(rows, count - 1)
    to = rows
    if places is not None:
        to = rows - rows % tokens + tl.load(places + rows % tokens)
    offset = tl.load(bias + columns, wanted, 0.0)[None, :]
    left = x + rows[:, None] * INPUTS + tl.arange(0, DEPTH)[None, :]
    right = weight + tl.minimum(columns, OUTPUTS - 1)[None, :] * INPUTS + tl.arange(0, DEPTH)[:, None]
    _take_turn(CHAINED)
    factor = 1.0 if moments is None else _norm_factor(moments, rows, INPUTS, PARTS)
    y = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, INPUTS, DEPTH):
        y = tl.dot(tl.load(left + start), tl.load(right + start), y)
    y = y * factor + offset
    if GELU:
        y = _gelu(y)
    if residual is not None:
        y += tl.load(residual + rows[:, None] * OUTPUTS + columns[None, :], wanted[None, :], 0.0)
    tl.store(out + to[:, None] * OUTPUTS + columns[None, :], y, live[:, None] & wanted[None, :])
    if out_moments is not None:
        _store_moments(out_moments, to * tiles + tile, tl.where(wanted[None, :], y, 0.0), live)


@triton.jit(do_not_specialize=["count", "tokens", "span"])
def attend(
    x, moments, weight, bias, position_bias, regions, out, count, tokens, span,
    WIDTH: tl.constexpr, HEAD: tl.constexpr, PARTS: tl.constexpr,
    ROWS: tl.constexpr, DEPTH: tl.constexpr, CHAINED: tl.constexpr,
):  # fmt: skip
    """Norm, the qkv layer and attention, for one head and the `span` tokens of as many windows as fit in `ROWS`.

    `position_bias` is [heads, ROWS, ROWS], and minus infinity between windows.
    """
    head = tl.program_id(0) % (WIDTH // HEAD)
    slots = tl.arange(0, ROWS)
    rows = tl.program_id(0) // (WIDTH // HEAD) * span + slots
    live = (slots < span) & (rows < count)
    rows = tl.minimum(rows, count - 1)
    columns = head * HEAD + tl.arange(0, HEAD)
    region = tl.load(regions + rows % tokens)
    left = x + rows[:, None] * WIDTH + tl.arange(0, DEPTH)[None, :]
    right = weight + columns[None, :] * WIDTH + tl.arange(0, DEPTH)[:, None]
    _take_turn(CHAINED)
    factor = _norm_factor(moments, rows, WIDTH, PARTS)
    q = tl.zeros((ROWS, HEAD), tl.float32)
    k = tl.zeros((ROWS, HEAD), tl.float32)
    v = tl.zeros((ROWS, HEAD), tl.float32)
    for start in range(0, WIDTH, DEPTH):
        a = tl.load(left + start)
        q = tl.dot(a, tl.load(right + start), q)
        k = tl.dot(a, tl.load(right + start + WIDTH * WIDTH), k)
        v = tl.dot(a, tl.load(right + start + 2 * WIDTH * WIDTH), v)
    q = (q * factor + tl.load(bias + columns)[None, :]).to(tl.float16)
    k = (k * factor).to(tl.float16)  # its bias adds the same to all of a query's scores
    v = (v * factor + tl.load(bias + 2 * WIDTH + columns)[None, :]).to(tl.float16)
    scores = tl.dot(q, tl.trans(k)) + tl.load(position_bias + (head * ROWS + slots[:, None]) * ROWS + slots[None, :])
    scores += tl.where(region[:, None] == region[None, :], 0.0, MASKED)
    shares = tl.exp2((scores - tl.max(scores, 1)[:, None]) * LOG2_E)
    mixed = tl.dot(shares.to(tl.float16), v) * (1 / tl.sum(shares, 1))[:, None]
    tl.store(out + rows[:, None] * WIDTH + columns[None, :], mixed, live[:, None])


@triton.jit(do_not_specialize=["tokens"])
def pool(
    x, moments, out, tokens,
    WIDTH: tl.constexpr, PARTS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, CHAINED: tl.constexpr,
):  # fmt: skip
    """The mean of an image's normed tokens."""
    _take_turn(CHAINED)
    image = tl.program_id(0) // (WIDTH // COLUMNS)
    columns = tl.program_id(0) % (WIDTH // COLUMNS) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros((COLUMNS,), tl.float32)
    for start in range(0, tokens, ROWS):
        slots = start + tl.arange(0, ROWS)
        rows = image * tokens + tl.minimum(slots, tokens - 1)
        values = tl.load(x + rows[:, None] * WIDTH + columns[None, :], (slots < tokens)[:, None], 0.0)
        total += tl.sum(values * _norm_factor(moments, rows, WIDTH, PARTS), 0)
    tl.store(out + image * WIDTH + columns, total / tokens)
