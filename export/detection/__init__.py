"""Exports detectors."""
