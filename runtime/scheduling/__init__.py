"""The threads, batches and processes that images pass through on their way to a backend."""
