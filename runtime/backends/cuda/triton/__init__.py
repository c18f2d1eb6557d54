"""Swin as fused Triton kernels, for the torch backend."""
