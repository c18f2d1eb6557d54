"""The GPU's reader and resampler on any torch device, beside the host's."""

import numpy as np
import torch
from plain_frontend import read_any_size

from dcformer.frontend.image import probe, resample
from dcformer.frontend.packet import pack
from dcformer.runtime.cuda.devices import Gpu
from dcformer.runtime.jpeg.plan import TABLE_SHAPE, WORDS, Reading, Resampling, in_batches


def grids(files, specs, device, multiprocessors=1):
    """For each file, its grid under each spec; or None if it is refused. The last spec decides the band."""
    packets = [pack(data, probe(data), specs[-1]) for data in files]
    words, places = (torch.full(shape, -1, dtype=torch.int32, device=device) for shape in ((WORDS,), TABLE_SHAPE))
    reading, found = Reading(words, places, Gpu(0, device, (8, 0), multiprocessors, 0)), []
    taken = list(filter(None, packets))
    for part, table in in_batches(taken) if taken else ():
        joined = np.concatenate([array for packet in taken[part] for array in packet])
        words[: len(joined)], places[:], count = torch.from_numpy(joined), torch.from_numpy(table), len(taken[part])
        reading.bands[: table[2, -1]] = 0
        outs = [torch.full((count, *spec.shape), np.nan, device=device) for spec in specs]
        picks, launches = torch.arange(count, dtype=torch.int32, device=device), list(reading.launches)
        for spec, out in zip(specs, outs, strict=True):
            launches += Resampling(reading, spec, picks, out).launches(count)
        for launch in launches:
            launch()
        found += [None if places[-1, n] else [out[n].cpu().numpy() for out in outs] for n in range(count)]
    return [packet and found.pop(0) for packet in packets]


def errors(files, specs, device, multiprocessors=1):
    """For each file, the largest difference from the host's coefficients, or None if it is refused."""

    def error(data, found):
        band = read_any_size(data, specs[-1])
        return max(float(abs(grid - resample(band, spec)).max()) for grid, spec in zip(found, specs, strict=True))

    found = grids(files, specs, device, multiprocessors)
    return [each and error(data, each) for data, each in zip(files, found, strict=True)]
