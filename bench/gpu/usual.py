"""RGB Swin-T on a GPU as its publisher runs it, and as it is usually sped up. Run as a module, it serves the second."""

import argparse
import threading
from pathlib import Path

import numpy as np
import timm
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

from ...common.errors import CorruptImage
from ...models.build import classifier_preset
from ...models.presets import DEFAULT
from ...models.weights.published import download
from ...models.weights.sources import SWIN_T_WEIGHTS
from ...runtime.backends.cuda.devices import find_gpus
from ...runtime.backends.cuda.lane import Lane
from ...runtime.results import Classification
from ...runtime.tasks.task import Stopwatch
from ..baselines import pixels
from ..baselines.classifier_weights import SWIN_T
from ..baselines.service import serve_plain
from .answer import answer
from .nvjpeg import NvjpegDecoder, Undecodable

SPEC = classifier_preset(DEFAULT).spec


class ReferenceSwin:
    """Pillow, and timm in float32."""

    dtype = torch.float32

    def __init__(self, weights: Path | None = None) -> None:
        source = {"file": str(weights or download(SWIN_T_WEIGHTS))}
        self._model = timm.create_model(SWIN_T, pretrained=True, pretrained_cfg_overlay=source)
        self._model.to("cuda", self.dtype).eval().requires_grad_(False)
        self._mean, self._std = (255 * torch.tensor(v, device="cuda")[:, None, None] for v in (SPEC.mean, SPEC.std))
        self._lock = threading.Lock()

    def classify(self, data: bytes, /) -> Classification:
        watch = Stopwatch()
        crop = self._crop(data)
        watch.lap("read")
        with self._lock:
            logits = self._infer(crop).cpu().numpy()
        watch.lap("infer")
        return answer(logits, watch)

    def close(self) -> None:
        del self._model

    def _crop(self, data: bytes) -> torch.Tensor:
        picture = pixels.decoded(pixels.opened(data), None)
        return functional.pil_to_tensor(pixels.resize_then_crop(picture, SPEC.resize, SPEC.crop, SPEC.filter)).cuda()

    def _infer(self, crop: torch.Tensor) -> torch.Tensor:
        return self._model(((crop[None] - self._mean) / self._std).to(self.dtype))[0].float()


class UsualSwin(ReferenceSwin):
    """One nvJPEG decoder, torchvision's transforms, and timm in float16 as a CUDA graph. It ignores EXIF."""

    dtype = torch.float16

    def __init__(self, weights: Path | None = None) -> None:
        super().__init__(weights)
        self._lane, self._decoding = Lane(find_gpus()[0]), threading.Lock()
        self._decoder = NvjpegDecoder(self._lane, "cuda", SPEC.resize)
        self._input = torch.zeros(3, SPEC.crop, SPEC.crop, dtype=torch.uint8, device="cuda")
        super()._infer(self._input)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._output = super()._infer(self._input)

    def _crop(self, data: bytes) -> torch.Tensor:
        with self._decoding:
            self._lane.enter()
            try:
                (place,) = self._decoder.decode([np.frombuffer(data, np.uint8)])
            except Undecodable as error:
                raise CorruptImage("nvJPEG cannot decode this file") from error
            self._lane.wait()
            picture = self._decoder.pixels(place).clone()
            torch.cuda.current_stream().synchronize()  # before the next file overwrites it
        return functional.center_crop(functional.resize(picture, [SPEC.resize], InterpolationMode.BICUBIC), [SPEC.crop])

    def _infer(self, crop: torch.Tensor) -> torch.Tensor:
        self._input.copy_(crop)
        self._graph.replay()
        return self._output


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--weights", type=Path)
    arguments = parser.parse_args()
    serve_plain("classify", UsualSwin(arguments.weights).classify, arguments.port)
