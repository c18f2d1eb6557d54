"""The kind of model that serves each task."""

from ..backend import Device
from ..bundle.folder import Bundle
from ..bundle.manifest import Task
from ..model import Model
from ..scheduling.workers import Workers
from .classify import Classifier
from .detect import Detector

KINDS: dict[Task, type[Model]] = {"classify": Classifier, "detect": Detector}


def open_model(bundle: Bundle, device: Device, workers: Workers | None = None) -> Model:
    return KINDS[bundle.manifest.task](bundle, device, workers)
