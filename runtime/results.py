"""What a model answers. The same objects are the Python API's results and the HTTP replies."""

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

REVISION = "A short hash of the model's bundle, which changes when another takes its place"


class Prediction(BaseModel):
    model_config = ConfigDict(frozen=True)

    index: int = Field(description="The class's position in the model's labels")
    label: str
    score: float = Field(description="A probability; they sum to 1 unless the model has one logit or is multi-label")


class Mask(BaseModel):
    """COCO's compressed run-length encoding, which `pycocotools.mask.decode` reads."""

    model_config = ConfigDict(frozen=True)

    size: tuple[int, int] = Field(description="The upright image's height and width")
    counts: str


class Detection(BaseModel):
    model_config = ConfigDict(frozen=True)

    index: int = Field(description="The category's id in the data set that the model was trained on")
    label: str
    score: float = Field(description="A probability")
    box: tuple[float, float, float, float] = Field(description="Left, top, right and bottom, in upright pixels")
    mask: Mask | None = Field(default=None, exclude_if=lambda mask: mask is None)


class Answer(BaseModel):
    """For one image."""

    model_config = ConfigDict(frozen=True)

    model: str
    revision: str = Field(default="", description=REVISION)
    width: int = Field(description="Of the upright image, in pixels")
    height: int
    timings: SkipJsonSchema[dict[str, float]] = Field(default={}, exclude=True, repr=False)  # milliseconds by stage

    def __eq__(self, other: object) -> bool:
        """The same answer, however long it took."""
        return isinstance(other, type(self)) and self.model_dump() == other.model_dump()

    def lines(self) -> list[str]:
        """As the command line shows it to a person."""
        return [self.model_dump_json()]


class RegionAnswer(Answer):
    """Of a model that sees a crop of the image."""

    region: tuple[float, float, float, float] | None = Field(
        default=None, description="What the model saw: left, top, right and bottom, in upright pixels"
    )


class Classification(RegionAnswer):
    predictions: list[Prediction] = Field(description="The best first")
    passes: SkipJsonSchema[int] = Field(default=1, exclude=True, repr=False)  # how many graphs the image went through

    def lines(self) -> list[str]:
        return [f"{prediction.score:6.1%}  {prediction.label}" for prediction in self.predictions]


class Detections(Answer):
    detections: list[Detection] = Field(description="The best first; at most 100")

    def lines(self) -> list[str]:
        widest = max((len(found.label) for found in self.detections), default=0)
        return [
            f"{found.score:6.1%}  {found.label:{widest}}  [{', '.join(f'{edge:.0f}' for edge in found.box)}]"
            for found in self.detections
        ] or ["nothing found"]


class Embedding(RegionAnswer):
    embedding: list[float] = Field(description="Of length 1, so that the dot product of two is their cosine")

    def lines(self) -> list[str]:
        first = ", ".join(f"{value:.4f}" for value in self.embedding[:4])
        return [f"[{first}, ...]  {len(self.embedding)} numbers; --json or --out gives them all"]


class BackendInfo(BaseModel):
    model_config = ConfigDict(frozen=True)

    backend: str
    precision: str
    device: str
    isa: str | None = Field(default=None, description="The instruction set, on the numba backend")

    @property
    def how(self) -> str:
        return f"in {self.precision}{f' with {self.isa}' * bool(self.isa)}, on {self.device}"


class ModelInfo(BackendInfo):
    name: str
    revision: str = Field(default="", description=REVISION)
    task: str
    classes: int
    dimensions: int = Field(default=0, description="Of its embeddings", exclude_if=lambda count: not count)
    masks: bool = Field(default=False, description="Whether it can give a mask for each object")
    weights: str = Field(description="Where the weights came from")
