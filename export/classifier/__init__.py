"""Exports classifiers."""
