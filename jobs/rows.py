from .job import row as row
