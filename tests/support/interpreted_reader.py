"""Runs the GPU's reader and resampler in Triton's interpreter, and prints their errors."""

import json
import os
from dataclasses import replace

os.environ["TRITON_INTERPRET"] = "1"

from gpu_front_end import errors
from plain_frontend import encode, make_spec, picture

from dcformer.frontend.spec import Scale, low_square

spec = replace(make_spec(Scale(8, 4, (5, 5), low_square(4)), resize=24, crop=20), grain=False)
whole = encode(picture(70, 40), orientation=7, quality=70)
files = {
    "turned": whole,
    "gray with restarts": encode(picture(17, 30).convert("L"), restart_marker_blocks=2, optimize=True),
    "cut short": whole[:-150] + whole[-2:],
    "progressive": encode(picture(16, 16), progressive=True),
}
print(json.dumps(dict(zip(files, errors(list(files.values()), [spec], "cpu"), strict=True))))
