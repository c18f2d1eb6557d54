"""Times our front end alone, beside libjpeg-turbo's scaled decode and resize."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from PIL import Image

from ...common.host import core_count
from ...frontend import image
from ...frontend.spec import InputSpec
from ..baselines import pixels
from .report import FrontEnd, RacePlan
from .turns import Speed, alternating, call


def _ours(data: bytes, spec: InputSpec, threads: int) -> np.ndarray:
    header = image.probe(data)
    spec = spec.fitted(header.width, header.height)
    return image.resample(image.read(data, header, spec, threads), spec)


def _libjpeg_turbo(data: bytes, spec: InputSpec) -> object:
    """It stops at 8-bit pixels, since a stem can hold the normalisation."""
    if not spec.crop:
        picture = pixels.opened(data)
        size = pixels.whole_size(*pixels.upright_size(picture), spec.resize, spec.longest)
        return pixels.decoded(picture, min(size)).resize(size, Image.Resampling[spec.filter.upper()])
    picture = pixels.scaled_decode(data, spec.resize)
    return pixels.centre(picture, spec.resize, spec.crop, spec.crop, spec.filter, spec.stretch)


def race_front_ends(images: Sequence[bytes], spec: InputSpec, plan: RacePlan) -> list[FrontEnd]:
    sides = {
        "libjpeg_turbo_ms": partial(_libjpeg_turbo, spec=spec),
        "one_core_ms": partial(_ours, spec=spec, threads=1),
        "all_cores_ms": partial(_ours, spec=spec, threads=core_count()),
    }
    jpegs = [(data, "progressive" in pixels.opened(data).info) for data in images if data.startswith(b"\xff\xd8")]
    results = []
    for coding in ("baseline", "progressive"):
        if group := [data for data, progressive in jpegs if progressive == (coding == "progressive")]:
            turns = {side: [] for side in sides}
            for number in range(plan.rounds + 1):
                for side in alternating(list(sides), number):
                    turns[side].append(call(sides[side], group, 1, plan.seconds / 2 if number else 0))
            means = {side: Speed.of(taken[1:], 1).mean_ms for side, taken in turns.items()}  # the first round warms up
            results.append(FrontEnd(coding=coding, images=len(group), **means))
    return results
