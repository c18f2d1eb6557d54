"""Runs the service in several processes."""
