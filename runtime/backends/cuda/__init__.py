"""What every NVIDIA backend shares: finding GPUs, and feeding them through buffers, streams and CUDA graphs."""
