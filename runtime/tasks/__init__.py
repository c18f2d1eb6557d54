"""What a model can be asked for. Each task is one file here, and one row in `table.py`."""
