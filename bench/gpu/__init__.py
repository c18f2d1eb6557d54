"""The RGB Swin models that DCFormer is compared with on a GPU. They decode with nvJPEG."""
