"""Fuzz the front end with every bounds check on: python tests/frontend/fuzz.py [--seconds 60] [--seed 0]

Coverage tools cannot see into compiled kernels, so mutations follow the format instead. A case must be refused with an
`ImageError`, or give finite numbers that are the same on one thread and on three. Others are saved to `--out`.
"""

import argparse
import collections
import os
import re
import sys
import time
import warnings
from pathlib import Path

os.environ["NUMBA_BOUNDSCHECK"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import numpy as np
from jpeg_writer import random_jpeg
from plain_frontend import encode, front_end, make_spec, picture, read_any_size

from dcformer.common.errors import ImageError
from dcformer.frontend.image import resample, warm_up
from dcformer.frontend.jpeg import reader as jpeg
from dcformer.frontend.spec import Scale, low_square, zigzag

SPECS = [
    make_spec(Scale(8, 4, (12, 12), low_square(4))),
    make_spec(Scale(8, 4, (2, 3), low_square(4)), crop=100),
    make_spec(Scale(6, 6, (5, 1), zigzag(5, 6)), crop=248, filter="bilinear"),
    make_spec(Scale(8, 1, (1, 1), low_square(1))),
]
EDGES = [0, 1, 2, 3, 4, 15, 16, 17, 0x21, 0x22, 0x3F, 0x40, 0x41, 0x44, 0x7F, 0x80, 0xF0, 0xFF]


def new_seed(rng):
    height, width = rng.integers(1, 70, 2).tolist()
    if rng.random() < 0.6:
        return random_jpeg(rng, height, width, progressive=rng.random() < 0.5)[0]
    image = picture(3 * width, 3 * height).convert(rng.choice(["RGB", "RGB", "RGB", "L", "CMYK"]))
    format = (
        "JPEG" if image.mode == "CMYK" else rng.choice(["JPEG"] * 12 + ["PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF"])
    )
    options = {"quality": 100, "progressive": 2, "subsampling": 3, "restart_marker_blocks": 4, "orientation": 9}
    options = options if format in ("JPEG", "PNG", "WEBP") else {}
    return encode(image, format, **{name: int(rng.integers(count)) for name, count in options.items()})


def mutate(rng, data, other):
    data = bytearray(data)
    anywhere, length = int(rng.integers(len(data) + 1)), int(2 ** rng.uniform(0, 10))
    markers = [match.start() for match in re.finditer(rb"\xff[\xc0-\xfe]", data)] or [0]
    headers = [match.start() for match in re.finditer(rb"\xff[\xc0-\xc2\xda\xdd]", data)] or [0]
    marker, following = sorted(rng.choice(markers, 2).tolist())
    match int(rng.integers(10)):
        case 0 | 1:  # a size, a sampling factor, a scan's range or the restart interval
            at = rng.choice(headers) + rng.integers(4, 19)
            data[at : at + 1] = [int(rng.choice(EDGES) if rng.random() < 0.7 else rng.integers(256))]
        case 2:  # a marker, a length, or a table's counts or symbols
            at = marker + rng.integers(1, 60)
            data[at : at + 1] = rng.bytes(1)
        case 3:  # codes move to another length, and the table stays well-formed
            tables = [at for at in markers if data[at + 1 : at + 2] == b"\xc4"] or [0]
            counts = rng.choice(tables) + 5
            data[counts : counts + 16] = np.roll(data[counts : counts + 16], rng.integers(1, 8)).tobytes()
        case 4:
            data[anywhere : anywhere + length] = rng.bytes(length).replace(b"\xff", b"\xff\0")
        case 5:
            data[anywhere:anywhere] = [b"\0", b"\xff\0", b"\xfe", b"\xff"][rng.integers(4)] * length
        case 6:
            data[anywhere:anywhere] = bytes([0xFF, rng.choice([*range(0xD0, 0xDB), 1])]) * int(rng.integers(1, 9))
        case 7:  # segments are dropped, or repeated
            data[marker:following] = data[marker:following] * int(rng.choice([0, 2]))
        case 8:
            data[anywhere:] = [b"", b"\xff\xd9", data[anywhere + length :]][rng.integers(3)]
        case 9:
            data[marker:] = other[rng.integers(len(other)) :]
    return bytes(data)


def check(data, spec):
    try:
        result = resample(read_any_size(data, spec), spec)
        assert np.isfinite(front_end(data, spec)).all()
    except ImageError as error:
        assert str(error).isprintable()
        return error.code
    assert np.isfinite(result).all()
    assert np.array_equal(result, resample(read_any_size(data, spec, threads=3), spec))
    return "answered"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--cases", type=int, default=sys.maxsize)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("fuzz-findings"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # Pillow's, about damaged metadata
    jpeg._BYTES_A_PART = 1
    warm_up()
    rng, outcomes, slowest = np.random.default_rng(options.seed), collections.Counter(), 0
    seed, deadline = new_seed(rng), time.monotonic() + options.seconds
    for case in range(options.cases):
        if time.monotonic() > deadline:
            break
        if case % 100 == 0:
            other, seed = seed, new_seed(rng)
        data, spec = seed, int(rng.integers(len(SPECS)))
        for _ in range(rng.integers(1, 4)):
            data = mutate(rng, data, other)
        start = time.thread_time()
        try:
            outcomes[check(data, SPECS[spec])] += 1
        except Exception as error:
            outcomes["findings"] += 1
            options.out.mkdir(parents=True, exist_ok=True)
            path = options.out / f"seed-{options.seed}-case-{case}-spec-{spec}"
            path.write_bytes(data)
            print(f"{path}: {error!r}")
        slowest = max(slowest, time.thread_time() - start)
    print(f"{outcomes.total()} cases, the slowest {slowest * 1000:.0f} ms: {dict(outcomes)}")
    return 1 if outcomes["findings"] else 0


if __name__ == "__main__":
    sys.exit(main())
