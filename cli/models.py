"""`dcformer models`"""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from ..models.options import ArchitectureOptions
    from ..models.presets import AnyPreset


def models(
    names: Annotated[list[str] | None, typer.Argument(metavar="[PRESET]...", help="Default: all.")] = None,
    size: Annotated[int | None, typer.Option(help="Count the DCFormers as trained from scratch at this size.")] = None,
    tau: Annotated[int | None, typer.Option(help="The same for this tau: 1, 2 or 4.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print them as JSON.")] = False,
) -> None:
    """List the presets with their parameters and GFLOPs, and say which are built."""
    from ..models.options import PAPER_SIZE, ArchitectureOptions
    from ..models.presets import DEFAULT, DEFAULT_DETECTOR, DEFAULT_EMBEDDER, PRESETS, find_preset

    rows = [_row(find_preset(name), ArchitectureOptions(size=size, tau=tau)) for name in names or PRESETS]
    if as_json:
        print(json.dumps({"models": rows}))
        return
    marks = {DEFAULT: " (default)", DEFAULT_DETECTOR: " (default detector)", DEFAULT_EMBEDDER: " (default to embed)"}
    for row in rows:
        print(row["name"] + marks.get(row["name"], ""))
        print(f"  {row['summary']}")
        print(f"  size:    {row['parameters'] / 1e6:.1f} M parameters, {row['gflops']:.1f} GFLOPs", end="")
        if (gflops := row["gflops_from_scratch"]) and gflops != row["gflops"]:
            print(f"; from scratch at {size or PAPER_SIZE} px and tau {tau or 2}, {gflops:.1f} GFLOPs", end="")
        print(f"\n  weights: {row['weights']}")
        if row["pretrained"]:
            print(f"  bundle:  {row['folder'] or 'built on first use'}")


def _row(preset: "AnyPreset", options: "ArchitectureOptions") -> dict[str, Any]:
    from ..hub.store import cached_folder
    from ..models.options import configure
    from ..models.presets import DEFAULT, FROM_SCRATCH, Preset

    assert preset.cost
    gflops = FROM_SCRATCH.get(preset.name)
    if gflops and isinstance(preset, Preset) and (options.size, options.tau) != (None, None):
        from ..models.build import count_cost

        gflops = count_cost(configure(preset.architecture, options, scratch=True)).gflops
    return {
        "name": preset.name,
        "task": preset.task,
        "default": preset.name == DEFAULT,
        "summary": preset.summary,
        "parameters": round(preset.cost.parameters * 1e6),
        "gflops": preset.cost.gflops,
        "gflops_from_scratch": gflops,
        "pretrained": preset.source is not None,
        "weights": preset.provenance,
        "folder": str(folder) if (folder := cached_folder(preset)).exists() else None,
    }
