"""Runs the Triton kernels on the CPU and prints their errors. Triton chooses its interpreter when it is imported."""

import json
import os
import sys
from pathlib import Path

os.environ["TRITON_INTERPRET"] = "1"

import numpy as np
import torch
from PIL import ImageOps
from torchvision.transforms import InterpolationMode, functional

from dcformer.bench.gpu.networks import unfolded
from dcformer.bench.gpu.nvjpeg import GpuPicture
from dcformer.bench.gpu.resize import resize, table_row
from dcformer.export.samples import dead_leaves
from dcformer.models.dcformer import BlockTransform
from dcformer.runtime.backends.cuda.devices import Gpu
from dcformer.runtime.backends.cuda.triton.plan import LaunchPlan, Scratch
from dcformer.runtime.backends.cuda.triton.weights import Folder
from dcformer.runtime.bundle.folder import Bundle
from dcformer.runtime.bundle.parity import known_answers, relative_error
from dcformer.runtime.network.classifiers import load_classifiers

bundle = Bundle.open(Path(sys.argv[1]))
swins, answers, spec = load_classifiers(bundle), known_answers(bundle), bundle.manifest.graphs["coefficients"].spec


def logits(swin, inputs, multiprocessors=1):
    network, out = Folder(torch.device("cpu")).fold(swin), torch.full((len(inputs), len(swin.pool.head.bias)), np.nan)
    gpu = Gpu(0, "interpreter", (8, 0), multiprocessors, 99 << 10)
    LaunchPlan(network, torch.as_tensor(inputs).half(), out, Scratch(network, len(inputs)), gpu)()
    return out.numpy()


def resized(picture, orientation):
    """The benchmark's resize as patches, and torchvision's as pixels."""
    place = GpuPicture(picture.height, picture.width, orientation)
    planes = torch.full((3, place.plane // place.pitch, place.pitch), 255, dtype=torch.uint8)
    planes[:, : picture.height, : picture.width] = functional.pil_to_tensor(picture)
    place.address = planes.data_ptr()
    patches = torch.empty(1, *spec.shape, dtype=torch.float16)
    resize(torch.tensor([table_row(place, spec)], dtype=torch.float64), torch.zeros(1, dtype=torch.int32), patches, 4)()
    picture.getexif()[0x112] = orientation
    smaller = functional.resize(ImageOps.exif_transpose(picture), spec.resize, InterpolationMode.BICUBIC)
    return patches, torch.tensor(np.array(functional.center_crop(smaller, spec.crop)))[None]


answers = {graph: (known.inputs["coefficients"], known.outputs["logits"]) for graph, known in answers.items()}
errors = {}
for (graph, (inputs, expected)), multiprocessors in zip(answers.items(), (1000, 1), strict=True):  # all sizes of tile
    errors[graph] = relative_error(logits(swins[graph], inputs[:3], multiprocessors), expected[:3])
inputs, expected = answers["draft"]
errors["beside infinity"] = relative_error(
    logits(swins["draft"], np.stack([inputs[1] * np.inf, inputs[0]]))[1:], expected[:1]
)
for orientation in range(1, 9):
    patches, pixels = resized(dead_leaves(203, 150, 0), orientation)
    found = patches.view(16, 16, 4, 4, 3).transpose(1, 2).reshape(pixels.shape) + 128
    errors[f"resize {orientation}"] = float((found - pixels).abs().mean() / 128)
ours = logits(swins["coefficients"], BlockTransform(spec, 4)(found))
errors["rgb stem"] = relative_error(logits(unfolded(swins["coefficients"], spec), patches), ours)
print(json.dumps(errors))
