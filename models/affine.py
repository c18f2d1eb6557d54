"""The fronts that are linear, as matrices. Equations are numbered as in the DCFormer paper. It needs no torch."""

import numpy as np

from ..frontend.dct import LEVEL_SHIFT, RGB_TO_YCBCR, dct_matrix
from ..frontend.spec import InputSpec
from .architecture import Architecture, TimmShape

Affine = tuple[np.ndarray, np.ndarray]  # a matrix [inputs, outputs], and an offset


def frequency_embedding(positions: int, features: int) -> np.ndarray:
    """Equation 5, as [feature, position]."""
    return np.sin(np.arange(positions) / 10000 ** (np.arange(features)[:, None] / features))


def to_pixels(spec: InputSpec, side: int) -> Affine:
    """Equation 3: a block to normalised RGB [colour, side, side]. Missing frequencies are 0; pixels are averaged."""
    (scale,) = spec.scales
    plane, v, u = np.array(scale.selection).T
    waves = dct_matrix(scale.samples).repeat(side, 1).reshape(-1, side, scale.samples).mean(2)
    mean, std = np.array(spec.mean), np.array(spec.std)
    colours = np.linalg.inv(RGB_TO_YCBCR).T[plane] / (255 * std) * scale.samples / scale.block
    matrix = np.einsum("kc,ky,kx->kcyx", colours, waves[v], waves[u]).reshape(len(plane), -1)
    return matrix, ((LEVEL_SHIFT / 255 - mean) / std).repeat(side**2)


def front_gain(architecture: Architecture) -> float:
    """It gives the map the energy of normalised pixels, so that a stem takes the learning rate of an RGB one."""
    assert architecture.front
    return 1 / (255 * float(np.mean(architecture.spec.std)) * architecture.front.tau)


def affine_front(architecture: Architecture) -> Affine | None:
    """The whole front as one map of each block, where it is linear."""
    front, spec, side = architecture.front, architecture.spec, architecture.side
    if front is None or front.compression == "attention" or standardises(architecture):
        return None
    if front.domain != "frequency":
        return to_pixels(spec, side)
    planes = np.array(spec.scales[0].selection)[:, 0]
    matrix = np.eye(len(planes))  # the front end has made the hard selection of equation 10
    if front.compression == "average":  # equation 8
        pooling = np.eye(side).repeat(front.tau, 0) / front.tau
        matrix, planes = np.kron(np.eye(3), np.kron(pooling, pooling)), np.arange(3).repeat(side**2)
    positions = np.tril(planes[:, None] == planes, -1).sum(1)
    return matrix * front_gain(architecture), frequency_embedding(len(planes), 3)[planes, positions] * front.embedding


def standardises(architecture: Architecture) -> bool:
    """Where no stem of ours weighs the channels, the weak ones would be lost beside DC."""
    front = architecture.front
    is_timm = isinstance(architecture.shape, TimmShape)
    return front is not None and (front.domain == "dense" or (front.compression == "selection" and is_timm))
