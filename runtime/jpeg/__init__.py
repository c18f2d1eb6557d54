"""Reading and resampling baseline JPEGs on a GPU, in Triton, for the torch backend."""
