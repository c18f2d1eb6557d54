"""The routes, and the reading of uploads."""
