"""Options that several commands share."""

from typing import Annotated

import typer

ModelOption = Annotated[
    str | None, typer.Option(metavar="NAME|DIR", help="A preset, a bundle, a transformers folder, or hf:OWNER/NAME.")
]
BackendOption = Annotated[
    str, typer.Option(envvar="DCFORMER_BACKEND", help="auto, cpu, gpu, or one of the names in `dcformer doctor`.")
]
PrecisionOption = Annotated[
    str | None,
    typer.Option(envvar="DCFORMER_PRECISION", help="Such as int8 or float32. Default: the fastest accurate one."),
]
RayCpusOption = Annotated[
    float, typer.Option(envvar="DCFORMER_RAY_CPUS", min=0.01, help="With --ray: cores for each copy of the model.")
]
RayGpusOption = Annotated[
    float, typer.Option(envvar="DCFORMER_RAY_GPUS", min=0, help="With --ray: GPUs for each copy, such as 0.25.")
]
