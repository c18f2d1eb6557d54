"""The classifiers' recipes. A new one is a row."""

from dataclasses import dataclass, field, replace

from ...models.options import ArchitectureOptions
from ..errors import BadRun
from ..schedule import OptimiserSchedule
from .augment import Augmentation


@dataclass(frozen=True)
class ClassifierRecipe:
    schedule: OptimiserSchedule
    augmentation: Augmentation
    options: ArchitectureOptions = field(default_factory=ArchitectureOptions)  # the user's own options win over these
    drop_path: float = 0.0  # at the last block
    decoder: bool = False  # where the input is compressed
    pretrained: bool = False
    keeps_early: bool = False  # the stem and the first blocks, which are dear to train and need it least
    refits_head: bool = False  # at the end; over a short run it lags behind the features
    all_channels: bool = False


_STRONG = Augmentation(area=0.08, flip=True, strong=True)
_PAPER = ClassifierRecipe(OptimiserSchedule(epochs=300, batch=1024, rate=1e-3), _STRONG, drop_path=0.2, decoder=True)
_TABLE_4 = replace(_PAPER, decoder=False)
_DENSE = ClassifierRecipe(OptimiserSchedule(epochs=100, batch=128, rate=5e-4, warmup=0.2), _STRONG, drop_path=0.2)
_CIFAR = replace(_DENSE, augmentation=replace(_STRONG, area=0.6), options=ArchitectureOptions(crop=1.0))
_QUICK = ClassifierRecipe(
    OptimiserSchedule(epochs=30, batch=64, rate=1e-3, scaling=0.5), Augmentation(area=0.7, flip=True)
)

HEAD = "head"  # it takes no steps, so it has no row; see frozen.py
RECIPES = {
    # No mirror and no change of colour, since a user's classes may differ in just that.
    "fine-tune": ClassifierRecipe(
        OptimiserSchedule(epochs=6, batch=16, rate=6e-5, scaling=0.5),
        Augmentation(area=0.6),
        drop_path=0.2,
        pretrained=True,
        keeps_early=True,
        refits_head=True,
    ),
    "fine-tune-long": ClassifierRecipe(
        OptimiserSchedule(epochs=30, batch=64, rate=1e-4, scaling=0.5),
        replace(_STRONG, area=0.3),
        drop_path=0.1,
        pretrained=True,
    ),
    "paper": _PAPER,
    "no-decoder": _TABLE_4,
    "no-embedding": replace(_TABLE_4, options=ArchitectureOptions(embedding=False)),
    "convolutional": replace(_TABLE_4, options=ArchitectureOptions(backbone="timm/resnet50")),
    "full-rgb": replace(_TABLE_4, options=ArchitectureOptions(domain="rgb", tau=1)),
    "half-rgb": replace(_TABLE_4, options=ArchitectureOptions(domain="rgb", tau=2)),
    "idct": replace(_TABLE_4, options=ArchitectureOptions(domain="idct")),
    "dense": _DENSE,
    "cifar-10": _CIFAR,
    "cifar-100": _CIFAR,
    "quick": _QUICK,
    "all-channels": replace(_QUICK, options=ArchitectureOptions(backbone="timm/resnet50"), all_channels=True),
}
# Larger models need more stochastic depth, and ViT less, than Swin-T.
DROP_PATH_FACTORS = {"dcformer-swin-s": 1.5, "dcformer-swin-b": 2.5, "dcformer-nat-b": 2.5, "dcformer-vit-b": 0.5}


def find_recipe(name: str) -> ClassifierRecipe:
    if name not in RECIPES:
        raise BadRun(f"expected one of the recipes {', '.join([*RECIPES, HEAD])}, got {name!r}")
    return RECIPES[name]
