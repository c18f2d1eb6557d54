"""AVIF under our own limit on pixels. Pillow's is 45 million, which is less than a phone's camera has."""

import io
from types import SimpleNamespace
from typing import Any

from PIL import AvifImagePlugin, Image


def open_avif(data: memoryview) -> Image.Image:
    image: Any = AvifImagePlugin.AvifImageFile(io.BytesIO(data))
    decoder, room = image._decoder, image.width * image.height + 2**22  # a frame may be padded, and then cropped
    image._decoder = SimpleNamespace(get_frame=lambda frame, *limit: decoder.get_frame(frame, *[room] * len(limit)))
    return image
