"""Finds, reads and converts pretrained and trained weights, with their labels."""
