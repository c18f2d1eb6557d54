"""The Open Inference Protocol (v2), which Triton's and KServe's HTTP clients speak."""
