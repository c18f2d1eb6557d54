"""transformers' own network and processor for a repository, which a conversion is compared with."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor, nn

from ...frontend.spec import InputSpec
from ..architecture import Architecture, BadArchitecture, Front, TimmShape
from ..classifier import Classifier
from ..fronts import unpatchify
from .errors import BadCheckpoint, in_short
from .original import Original
from .processors import Processor
from .repository import Repository

_TOWERS = {"clip": "CLIPVisionModelWithProjection", "siglip": "SiglipVisionModel"}  # of a model of images and text
_BY_CLASS_TOKEN = ("vit", "deit")  # their pooler is seldom trained, so their embedding is the class token


@contextlib.contextmanager
def _loading(repository: Repository) -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # it lets the errors of safetensors, pickle and torch through
        raise BadCheckpoint(f"transformers cannot load {repository.origin} ({in_short(error)})") from error


def load_network(repository: Repository) -> Any:
    """In float32, of a class that transformers itself has. No config chooses its code, or a kernel from the hub."""
    kind, name = repository.config["model_type"], repository.class_name
    name = _TOWERS[kind] if kind in _TOWERS and repository.task == "embed" else name
    cls: Any = getattr(transformers, name, None)
    if not (isinstance(cls, type) and issubclass(cls, transformers.PreTrainedModel)):
        raise BadCheckpoint(f"transformers has no {name!r:.80}, and the code that comes with a model is never run")
    repository.checksums()  # which says what is missing
    with _loading(repository):
        options: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False, "output_loading_info": True}
        if name == _TOWERS["clip"] and kind == "clip":  # its vision_config may name another
            options["projection_dim"] = repository.config.get("projection_dim", 512)
        options["ignore_mismatched_sizes"] = True  # so that they can be named below
        loaded: Any = cls.from_pretrained(
            repository.folder, dtype=torch.float32, attn_implementation=None, weights_only=True, **options
        )
    network, report = loaded
    if mismatched := sorted(report["mismatched_keys"]):
        raise BadCheckpoint(f"{mismatched[0][0]} of {repository.origin} has another shape than its config.json says")
    unread = ("num_batches_tracked", "mask_token", *["pooler."] * (kind in _BY_CLASS_TOKEN))
    if missing := sorted(key for key in report["missing_keys"] if not any(part in key for part in unread)):
        raise BadCheckpoint(f"{repository.origin} holds no {missing[0]}, so transformers would make it up at random")
    return network.eval().requires_grad_(False)


def load_processor(repository: Repository) -> Any:
    cls = getattr(transformers, f"{Processor(repository).kind}ImageProcessor")
    with _loading(repository):
        return cls.from_dict(repository.processor)


class OneOutput(nn.Module):
    """Normalised RGB to logits, or to an embedding."""

    def __init__(self, repository: Repository, task: str) -> None:
        super().__init__()
        self.task, self.is_bgr, network = task, Processor(repository).is_bgr, load_network(repository)
        if task == "embed" and repository.task == "classify":
            network = getattr(network, "vision_model", network.base_model)
        if network.main_input_name != "pixel_values":
            raise BadCheckpoint(f"expected a model of images alone, and {repository.origin} is not one")
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.of_processed(images.flip(1) if self.is_bgr else images)

    def of_processed(self, pixel_values: Tensor) -> Tensor:
        outputs = self.network(pixel_values=pixel_values, return_dict=True)
        if self.task == "classify":
            return outputs["logits"]
        if "image_embeds" in outputs:
            return outputs["image_embeds"]
        if self.network.config.model_type in _BY_CLASS_TOKEN:
            return outputs["last_hidden_state"][:, 0]
        if "pooler_output" not in outputs:
            raise BadArchitecture(f"a {type(self.network).__name__} pools nothing, so it gives no embedding")
        return outputs["pooler_output"].flatten(1)


def load_original(repository: Repository, task: str, spec: InputSpec) -> Original:
    """Behind its own processor, unless `spec` is not that processor's."""
    network = OneOutput(repository, task).eval()
    original = Original.fed_as(network, spec)
    if spec != Processor(repository).square():
        return original
    processor = load_processor(repository)

    def transform(picture: Image.Image) -> Tensor:
        image = processor(picture, return_tensors="pt")["pixel_values"][0]
        return image.flip(0) if network.is_bgr else image

    return replace(original, transform=transform)


class TransformersClassifier(Classifier):
    """The whole network, behind an inverse DCT."""

    def __init__(self, network: OneOutput, spec: InputSpec) -> None:
        try:
            (outputs,) = network(torch.zeros(1, 3, spec.crop, spec.crop))
        except BadArchitecture:
            raise
        except (ValueError, RuntimeError, TypeError) as error:
            raise BadCheckpoint(f"its network does not take what its processor gives ({in_short(error)})") from error
        shape = TimmShape(type(network.network).__name__)
        super().__init__(Architecture(spec, shape, Front(tau=1, domain="rgb")), len(outputs))
        self.backbone, self.features = network, len(outputs)

    def forward(self, coefficients: Tensor) -> Tensor:
        return self.backbone(unpatchify(self.front(coefficients), self.architecture.side))

    def with_features(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        raise BadArchitecture("a network of transformers' that is kept whole shows no feature map")
