"""Each tiled attention against a loop over its queries."""

import itertools

import pytest
import torch

from dcformer.models.backbones.focal import HALO, FocalAttention, focal_tiling
from dcformer.models.backbones.nat import NeighbourhoodAttention, neighbourhood_tiling

WIDTH, HEADS, CPU = 12, 2, torch.device("cpu")


def disturbed(attention):
    torch.manual_seed(0)
    for parameter in attention.requires_grad_(False).parameters():
        parameter += 0.3 * torch.randn_like(parameter)
    return attention


def attend(query, seen):
    """`seen` holds each key with its value and its bias for each head."""
    keys, values, biases = (torch.stack(part) for part in zip(*seen, strict=True))
    query, keys, values = (part.unflatten(-1, (HEADS, -1)) for part in (query, keys, values))
    weights = ((keys * query).sum(-1) / query.shape[-1] ** 0.5 + biases).softmax(0)
    return (weights[..., None] * values).sum(0).flatten()


def nearest(place, length, count):
    return sorted(range(length), key=lambda other: abs(other - place))[:count]


@pytest.mark.parametrize(("rows", "columns", "window"), [(9, 17, 7), (8, 8, 3), (4, 11, 7), (1, 1, 7)])
def test_neighbourhood_attention_is_its_definition(rows, columns, window):
    attention = disturbed(NeighbourhoodAttention(WIDTH, HEADS, window))
    x = torch.randn(2, rows, columns, WIDTH)
    found = attention(x, neighbourhood_tiling(rows, columns, window, CPU))[1]
    q, k, v = attention.qkv(x[1]).chunk(3, -1)
    for y, x in itertools.product(range(rows), range(columns)):
        around = itertools.product(nearest(y, rows, window), nearest(x, columns, window))
        seen = [(k[j, i], v[j, i], attention.bias_table[:, j - y + window - 1, i - x + window - 1]) for j, i in around]
        torch.testing.assert_close(found[y, x], attention.proj(attend(q[y, x], seen)), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("rows", "columns", "region"), [(8, 12, 3), (4, 4, 1), (6, 9, 5)])
def test_focal_attention_is_its_definition(rows, columns, region):
    window, reach = 4, region // 2
    attention = disturbed(FocalAttention(WIDTH, HEADS, window, region))
    batch = torch.randn(2, rows, columns, WIDTH)
    found, tokens = attention(batch, focal_tiling(rows, columns, window, region, CPU))[1], batch[1]
    places, pooled = list(itertools.product(range(rows), range(columns))), {}
    for j, i in places:
        share = attention.pooling[j % window * window + i % window] * tokens[j, i]
        pooled[j // window, i // window] = pooled.get((j // window, i // window), 0) + share
    k, v = attention.kv(tokens).chunk(2, -1)
    for y, x in places:
        row, column, middle = y // window, x // window, window + HALO - 1
        seen = [
            (k[j, i], v[j, i], attention.fine_table[:, j - y + middle, i - x + middle])
            for j, i in places
            if -HALO <= j - row * window < window + HALO and -HALO <= i - column * window < window + HALO
        ] + [
            (*attention.kv(token).chunk(2), attention.pooled_table[:, j - row + reach, i - column + reach])
            for (j, i), token in pooled.items()
            if abs(j - row) <= reach and abs(i - column) <= reach
        ]
        expected = attention.proj(attend(attention.q(tokens[y, x]), seen))
        torch.testing.assert_close(found[y, x], expected, atol=1e-4, rtol=0)
