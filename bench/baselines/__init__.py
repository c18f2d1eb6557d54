"""The RGB models that DCFormer is compared with on a CPU."""
