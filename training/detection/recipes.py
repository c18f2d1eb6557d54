"""How a detector is trained."""

from dataclasses import dataclass, field, replace

from ...models.rcnn.design import Design
from ..errors import BadRun
from ..schedule import OptimiserSchedule, SmallSet

WARMUP_STEPS = 500


@dataclass(frozen=True)
class DetectorRecipe:
    schedule: OptimiserSchedule
    size: int = 800
    longest: int = 1333
    augments: bool = True
    drop_path: float = 0.2
    regions: int = 512  # that each stage learns from, in each image
    backbone_rate: float = 1  # of a pretrained one, as a share of the schedule's
    heads: dict[str, int] = field(default_factory=dict)  # fields of `Heads`

    def applied_to(self, design: Design) -> Design:
        return replace(design, heads=replace(design.heads, **self.heads)).resized(self.size, self.longest)


_SMALL = SmallSet(steps=3000, batch=2)
_PAPER = DetectorRecipe(
    OptimiserSchedule(
        epochs=36, batch=16, rate=1e-4, drops=(27 / 36, 33 / 36), clip=float("inf"), micro_batch=2, small_set=_SMALL
    )
)
RECIPES = {
    "paper": _PAPER,  # it follows Swin's detectors, and so does this
    "paper-1.5x": replace(_PAPER, size=1200, longest=1666),
    "overfit": DetectorRecipe(
        OptimiserSchedule(epochs=60, batch=1, rate=1e-3, micro_batch=1),
        size=384,
        longest=640,
        augments=False,
        drop_path=0,
        regions=128,
        backbone_rate=0.1,
        heads={"width": 64, "hidden": 256, "convolutions": 2, "proposals": 200},
    ),
}


def find_recipe(name: str | None) -> DetectorRecipe:
    if (name := name or "paper") not in RECIPES:
        raise BadRun(f"expected one of a detector's recipes, {', '.join(RECIPES)}, got {name!r}")
    return RECIPES[name]
