"""A bundle: the folder that export writes and the service loads."""
