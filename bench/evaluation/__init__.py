"""Measures accuracy on labelled images."""
