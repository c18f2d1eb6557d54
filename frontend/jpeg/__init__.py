"""Reads the low DCT coefficients of a JPEG, and resamples them to a model's grid."""
