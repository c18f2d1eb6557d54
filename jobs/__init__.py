"""Answers a large folder of images as rows in files, here or on Ray Data."""
