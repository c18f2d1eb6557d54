"""A small seeded ViT that gives embeddings."""

import torch
from tiny import SPEC, tiny_model

from dcformer.export.bare import write_bare_embedder
from dcformer.models.architecture import Front, VitShape
from dcformer.models.weights.arrays import Weights

VIT = VitShape(64, (2,), (2,), 16)


def tiny_embedder(shape=VIT, projection=0):
    model = tiny_model(SPEC, shape, projection or 1, front=Front() if shape.kind == "vit" else None)
    if not projection:
        model.head, model.classes = torch.nn.Identity(), 0
    return model


def write_tiny_embedder(folder, model=None):
    folder.mkdir()
    write_bare_embedder(folder, Weights.of(model or tiny_embedder()), "seeded")
    return folder
