"""A step is a record of integers. A program holds it as a row: the number of its kind, and then its fields."""

from typing import Annotated

Step = tuple[int, ...]
# An offset with one of the spaces in its high bits, which becomes an address when the step runs. Zero stays zero.
Place = Annotated[int, "place"]
SPACE_BITS = 48
CONSTANT, SHARED, OWN, INPUT = (space << SPACE_BITS for space in (1, 2, 3, 4))
