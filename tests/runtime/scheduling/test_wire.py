import numpy as np
import pytest

from dcformer.runtime.scheduling.wire import put


def halved(values):
    put(target := np.empty(values.shape, np.float16), values)
    return target


def test_it_rounds_as_numpy_does():
    halves = np.arange(0x0400, 0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)  # every normal one
    ties = (halves[1:] + halves[:-1]) / 2
    values = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    values = np.stack([values, -values]).T  # not contiguous
    assert np.array_equal(halved(values), values.astype(np.float16))


def test_nothing_infinite_comes_out():
    assert halved(np.array([1e9, -np.inf, np.nan, 1e-9, 0], np.float32)).tolist() == [65504, -65504, 65504, 0, 0]


def test_another_shape_is_refused():
    with pytest.raises(ValueError, match="broadcast"):
        put(np.empty(3, np.float16), np.empty(4, np.float32))
