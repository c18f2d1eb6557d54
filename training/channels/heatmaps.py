"""Trains a ResNet on all frequency channels, then measures with GradCAM how strongly it responds to each alone."""

from pathlib import Path

import torch
from torch import Tensor

from ...common.progress import progress_bar
from ...frontend.decoding import served
from ...models.classifier import Classifier
from ..classification.task import ClassifierTraining
from ..files import write_record
from ..settings import RunSettings
from ..tasks import trained
from .heat import HEAT, Heat


def grad_cam(model: Classifier, coefficients: Tensor, label: int) -> Tensor:
    """[batch, height, width], before GradCAM's ReLU.

    The head is linear in the last map's mean, so the gradients that GradCAM averages are the class's own weights.
    """
    _, features = model.with_features(coefficients)
    weights = model.head.get_parameter("weight")[label] / features[0, 0].numel()
    return torch.einsum("bchw,c->bhw", features, weights)


@torch.no_grad()
def measure_heat(task: ClassifierTraining, images: int) -> Heat:
    """Each channel's heatmap, with all others set to zero, averaged over positions and training images.

    The map of an all-zero input is taken off first. One channel moves the map little, so where that one is negative,
    the ReLU would leave nothing of any channel.
    """
    distributed, spec, chosen = task.distributed, task.model.spec, task.spread(images)
    count = spec.shape[2]
    masks = torch.eye(count + 1, count, device=distributed.device)  # the last keeps no channel at all
    total = torch.zeros(count, device=distributed.device)
    task.model.eval()
    with progress_bar(distributed.first) as bar:
        for index in bar.track(distributed.share(chosen), description="heatmaps"):
            path, label = task.examples.train[index]
            coefficients = distributed.move(torch.from_numpy(served(path, spec)))
            parts = masks[:, None, None].split(task.schedule.micro_batch)
            maps = torch.cat([grad_cam(task.model, coefficients * part, label) for part in parts])
            total += (maps[:-1] - maps[-1]).relu().mean((1, 2))
    values = (distributed.mean(total) * distributed.size / len(chosen)).tolist()
    return Heat(block=spec.scales[0].block, channels=spec.scales[0].selection, values=tuple(values))


def train_and_measure(given: RunSettings, folder: Path, resume: bool, images: int) -> bool:
    """Write the heat into the run's folder. True in the one process that did."""
    with trained(given, folder, resume, ClassifierTraining) as (task, distributed):
        heat = measure_heat(task, images)
        if distributed.first:
            task.finish()
            write_record(folder / HEAT, heat)
        return distributed.first
