"""A bundle's network as plain arrays, for backends that bring their own kernels."""
