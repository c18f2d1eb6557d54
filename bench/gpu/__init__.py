"""The race on a GPU: its rows, and RGB Swin behind nvJPEG."""
