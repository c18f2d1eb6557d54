"""The table that tells the kernels where each image of a batch lies: a row for each field, a column for each image."""

# Triton reads the annotations itself.
# ruff: noqa: ANN001, ANN201

from pathlib import Path

import triton
import triton.language as tl

from ...frontend import packet
from ...frontend.jit import fingerprint
from ..cuda.buckets import BUCKETS

COLUMNS = tl.constexpr(2 * BUCKETS[-1])  # a power of two. The columns past the batch hold the totals
PACKET = tl.constexpr(0 * COLUMNS)  # in words
GROUP = tl.constexpr(1 * COLUMNS)  # its first group of pieces
BAND = tl.constexpr(2 * COLUMNS)  # in coefficients
REFUSED = tl.constexpr(3 * COLUMNS)  # set by a kernel that cannot vouch for the image
ROWS = 4

# Triton's cache key holds constants like this one, but not those that a kernel reads from another module.
_FRONT_END = tl.constexpr(fingerprint(Path(packet.__file__).parent))


@triton.jit
def layout_of(packets, table, image):
    tl.static_assert(_FRONT_END != "")
    return packets + tl.load(table + PACKET + image)
