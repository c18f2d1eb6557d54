"""RGB Swin with every trick of ours: our server, backend and draft behind libjpeg-turbo. As a module, it serves.

The stem is linear, so feeding it the DCT of each 4×4 patch of pixels is the RGB network exactly. That product could be
folded into the stem, and so it is the one cost that a true RGB baseline would not pay.
"""

import argparse
import functools
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ...frontend.dct import LEVEL_SHIFT, block_matrix
from ...frontend.spec import InputSpec, Scale
from ...hub.load import load
from ...runtime.model import Model
from . import pixels


@dataclass(frozen=True)
class PixelHeader:
    width: int
    height: int
    memory: int
    picture: Image.Image  # opened, and not yet decoded


@functools.cache
def _patch_matrix(scale: Scale) -> np.ndarray:
    return np.ascontiguousarray(block_matrix(scale, scale.samples).reshape(len(scale.selection), -1).T, np.float32)


class PixelFrontEnd:
    @staticmethod
    def probe(data: bytes) -> PixelHeader:
        picture = pixels.opened(data)
        return PixelHeader(*pixels.upright_size(picture), len(data), picture)

    @staticmethod
    def read(data: bytes, header: PixelHeader, spec: InputSpec, threads: int = 1) -> Image.Image:
        return pixels.decoded(header.picture, spec.resize)

    @staticmethod
    def held_memory(picture: Image.Image, spec: InputSpec) -> int:
        return 4 * picture.width * picture.height

    @staticmethod
    def resample(picture: Image.Image, spec: InputSpec) -> np.ndarray:
        (scale,) = spec.scales
        blocks, side = scale.grid[0], scale.samples
        crop = np.asarray(pixels.centre(picture, spec.resize, spec.crop, blocks * side, spec.filter, spec.stretch))
        patches = crop.reshape(blocks, side, blocks, 3 * side)
        patches = patches.view(f"V{3 * side}").swapaxes(1, 2).copy().view(np.uint8)  # a patch's row moves as one item
        levels = np.subtract(patches.reshape(blocks, blocks, -1), LEVEL_SHIFT, dtype=np.float32)
        return levels @ _patch_matrix(scale)  # row by row, each too small for BLAS to wake its threads


class PixelModel(Model):
    front_end = PixelFrontEnd


def load_on_pixels(model: str, backend: str) -> Model:
    classifier = load(model, backend=backend)
    classifier.front_end = PixelFrontEnd
    return classifier


if __name__ == "__main__":
    from ...server.serve import serve
    from ...server.settings import Settings

    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("backend")
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()
    serve(Settings(models=(arguments.model,), backend=arguments.backend, port=arguments.port, workers=1), PixelModel)
