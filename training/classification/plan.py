"""From the user's options to a classifier's recipe, architecture and starting weights."""

from dataclasses import asdict, dataclass, replace

from ...frontend.spec import low_square
from ...models.architecture import Architecture
from ...models.build import classifier_preset
from ...models.options import ArchitectureOptions, configure
from ...models.presets import Preset
from ...models.weights.sources import Pretrained
from ..errors import BadRun
from ..settings import ARCHITECTURE, RunSettings
from .recipes import DROP_PATH_FACTORS, ClassifierRecipe, find_recipe

_DENSE_GRID = 56


@dataclass(frozen=True)
class TrainingPlan:
    recipe: ClassifierRecipe  # as it applies to this architecture, with the user's changes to all but its schedule
    architecture: Architecture
    source: Pretrained | None


def make_plan(settings: RunSettings) -> TrainingPlan:
    preset = classifier_preset(settings.preset)
    recipe = _recipe(settings, preset)
    architecture = _architecture(settings, preset, recipe)
    front, before = architecture.front, preset.architecture
    compressed = front is not None and front.domain == "frequency" and (front.tau > 1 or bool(settings.selection))
    same_input = front == before.front and architecture.spec.scales[0].selection == before.spec.scales[0].selection
    flip = recipe.augmentation.flip if settings.flip is None else settings.flip
    recipe = replace(
        recipe,
        augmentation=replace(recipe.augmentation, flip=flip),
        drop_path=recipe.drop_path * DROP_PATH_FACTORS.get(preset.name, 1),
        decoder=recipe.decoder and compressed,
        keeps_early=recipe.keeps_early and same_input,
    )
    return TrainingPlan(recipe, architecture, preset.source if recipe.pretrained else None)


def _is_dense(preset: Preset) -> bool:
    return preset.architecture.front is not None and preset.architecture.front.domain == "dense"


def _recipe(settings: RunSettings, preset: Preset) -> ClassifierRecipe:
    has_weights = preset.source is not None and not settings.from_scratch
    name = settings.recipe or ("fine-tune" if has_weights else "dense" if _is_dense(preset) else "paper")
    recipe = find_recipe(name)
    if recipe.pretrained and not has_weights:
        why = "you passed --from-scratch" if settings.from_scratch else f"{preset.name} has none"
        raise BadRun(f"the recipe {name} starts from pretrained weights, but {why}; choose another recipe")
    return recipe


def _architecture(settings: RunSettings, preset: Preset, recipe: ClassifierRecipe) -> Architecture:
    options = ArchitectureOptions(
        **asdict(recipe.options) | settings.model_dump(include=ARCHITECTURE, exclude_none=True)
    )
    chosen = {selection.block: selection.channels for selection in settings.selection}
    if len(settings.selection) > (len(chosen) if _is_dense(preset) else 1):
        raise BadRun(f"expected one --selection for each block size of {preset.name}, got {len(settings.selection)}")
    if recipe.all_channels:
        settings.refuse("selection", by="the recipe all-channels")
        block = options.block or 8
        chosen, options = {block: low_square(block)}, replace(options, size=options.size or _DENSE_GRID * block)
    if chosen and options.block and options.block not in chosen:
        raise BadRun(f"the selection is for blocks of {min(chosen)}, but --block is {options.block}; leave that out")
    architecture = preset.architecture
    for block, channels in chosen.items() or [(options.block, None)]:
        architecture = configure(architecture, replace(options, block=block, selection=channels), not recipe.pretrained)
    return architecture
