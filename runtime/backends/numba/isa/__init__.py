"""Instruction sets. Kernels are written over the one in use, and name no instruction themselves."""

import os

from .....common.errors import BadOption
from .....common.host import cpu_features
from .avx2 import Avx2
from .avx512 import Avx512
from .avxvnni import AvxVnni
from .neon import Neon
from .plain import Plain

INSTRUCTION_SETS = {isa.name: isa for isa in (Avx512(), AvxVnni(), Avx2(), Neon(), Plain())}  # the best first


def available() -> list[str]:
    return [name for name, isa in INSTRUCTION_SETS.items() if isa.needs <= cpu_features()]


def chosen() -> Plain:
    """The one that `DCFORMER_ISA` names, or the best that this processor has."""
    name = os.environ.get("DCFORMER_ISA") or available()[0]
    if name not in available():
        raise BadOption(f"expected a DCFORMER_ISA that this processor has ({', '.join(available())}), got {name!r}")
    return INSTRUCTION_SETS[name]
