"""Recognises file formats, and decodes with Pillow those that are not read as coefficients."""
