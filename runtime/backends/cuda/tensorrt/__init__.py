"""TensorRT and TensorRT-RTX engines: one builder, and the cache of what it built."""
