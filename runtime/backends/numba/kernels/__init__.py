"""The machine code: one record and one function for each kind of step, over the instruction set in use.

Nothing here sums across rows or depends on how rows and columns are shared out, so an image's outputs are the same,
bit for bit, on any number of threads.
"""
