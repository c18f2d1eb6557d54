"""Swin, ViT and DETR in INT8 on the CPU, in Numba.

A general runtime spends over half of Swin's time outside the matrix products: in shuffles, norms, attention and
trips to memory between them. Here a whole block runs on a part of the image at a time, inside one core's cache.

    backend.py      runs programs on threads          isa/         what differs between processors
    transformer.py  a classifier as a program         kernels/     what each kind of step computes
    detr.py         DETR as one, with resnet.py       weights.py   tensors, packed as the kernels read them
    layers.py       a transformer's layers as steps   schedule.py  steps, chains and places
"""
