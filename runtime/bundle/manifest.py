"""The schema of a bundle's `manifest.json`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, computed_field, model_validator

from ...frontend.spec import InputSpec
from .early_exit import ExitRule

FORMAT_VERSION = 2  # the newest
Activation = Literal["softmax", "sigmoid"]
Outcome = Literal["passed", "failed", "unchecked"]
# Ways of running a network that may cost accuracy. AVX2 rounds more coarsely than the other instruction sets.
NUMBA, NUMBA_AVX2, BFLOAT16 = GATED = ("numba", "numba-avx2", "bfloat16")
EMBEDDING = "embedding"  # the output of an embedding model's graph
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]  # never a path out of the bundle


def outcomes(known: dict[str, Outcome]) -> dict[str, Outcome]:
    """For each of `GATED`. Where the finer rounding failed, the coarser is not tried."""
    implied: dict[str, Outcome] = {NUMBA_AVX2: "failed"} if known.get(NUMBA) == "failed" else {}
    return {way: (implied | known).get(way, "unchecked") for way in GATED}


def bucket_name(rows: int, columns: int) -> str:
    return f"{rows}x{columns}"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Tensor(Record):
    name: str
    dtype: str
    shape: tuple[int | None, ...] = Field(min_length=1)  # None is the batch axis


class Graph(Record):
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...] = Field(min_length=1)
    spec: InputSpec
    files: dict[str, FileName] = {}  # the ONNX file for each precision: "float32" at least, or none in a bare bundle

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of one image's inputs."""
        return {tensor.name: tuple(filter(None, tensor.shape)) for tensor in self.inputs}


class Pass(Record):
    """A graph to try. `early_exit` says whether its answer stands; the last pass's always does."""

    graph: str
    confidence: float = Field(default=0, ge=0, le=1)
    exit_rule: ExitRule | None = None


class Network(Record):
    """The bare tensors, for backends that bring their own kernels for an architecture."""

    architecture: str
    file: FileName
    heads: int = Field(default=0, ge=0)  # of attention, where no tensor's shape gives them
    epsilon: float = Field(default=1e-5, gt=0)  # of the norms
    nonlinearity: Literal["gelu", "quick_gelu"] = "gelu"  # of a classifier's MLPs


class Manifest(Record):
    task: str
    weights: str  # where they came from
    graphs: dict[str, Graph]
    passes: tuple[Pass, ...] = ()  # a classifier's, or the one of an embedding model
    activation: Activation = "softmax"  # from a classifier's logits to its scores
    buckets: tuple[str, ...] = ()  # a detector's graphs; an image goes to the first that holds it
    trunks: tuple[str, ...] = ()  # if any, a graph for each bucket, whose outputs its file takes for `coefficients`
    network: Network | None = None
    gate: dict[str, Outcome] = {}  # for each of `GATED`; an unchecked one is settled when it loads
    parity: dict[FileName, float] = {}  # each graph file's relative error in its outputs, against its source
    checksums: dict[FileName, str]  # SHA-256
    labels: tuple[str, ...] = ()  # an embedding model has none
    indices: tuple[int, ...] = ()  # the number that replies give each label, where that is not its position

    @computed_field
    @property
    def format_version(self) -> int:
        """The oldest whose readers serve this bundle rightly."""
        has_new_spec = any(graph.spec.exact or graph.spec.round_down for graph in self.graphs.values())
        has_rule = any(step.exit_rule for step in self.passes)
        return 2 if self.activation != "softmax" or has_new_spec or has_rule or self.is_bare or not self.labels else 1

    @property
    def is_bare(self) -> bool:
        """Whether it holds a network's tensors, and no ONNX graph."""
        return self.network is not None and not any(graph.files for graph in self.graphs.values())

    @computed_field
    @property
    def unfit(self) -> tuple[str, ...]:
        """Format 1's word for what must not be served without a check."""
        return tuple(way for way in (NUMBA, BFLOAT16) if self.gate.get(way, "passed") != "passed")

    @model_validator(mode="before")
    @classmethod
    def _read_unfit(cls, fields: Any) -> Any:
        """`unfit` does not say whether a way was tried. A processor that ran bfloat16 could run the kernels too."""
        match fields:
            case {"task": "classify", "unfit": [*unfit]} if "gate" not in fields:
                tried = fields.get("network") and BFLOAT16 not in unfit
                numba = "passed" if NUMBA not in unfit else "failed" if tried else "unchecked"
                return fields | {
                    "gate": outcomes({NUMBA: numba, BFLOAT16: "failed" if BFLOAT16 in unfit else "passed"})
                }
        return fields

    @model_validator(mode="before")
    @classmethod
    def _score_one_logit(cls, fields: Any) -> Any:
        """Format 1 names no activation, and the softmax of one logit is always 1."""
        match fields:
            case {"task": "classify", "labels": [_], "passes": [*_, last]} if "activation" not in fields:
                return fields | {"activation": "sigmoid", "passes": [last]}
        return fields

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        served = self._served()
        if not served:
            raise ValueError("expected passes or buckets, which name the graphs to serve")
        if self.activation == "sigmoid" and len(self.passes) != 1:
            raise ValueError("expected one pass under a sigmoid: only a softmax's best score says how sure a draft is")
        if self.task == "embed" and (self.labels or len(self.passes) != 1):
            raise ValueError("expected an embedding model to have one pass, and no labels")
        if self.indices and len(self.indices) != len(self.labels):
            raise ValueError(f"expected an index for each of {len(self.labels)} labels, got {len(self.indices)}")
        if self.trunks and (len(self.trunks) != len(self.buckets) or set(self.trunks) - set(self.graphs)):
            raise ValueError("expected a listed graph as the trunk of each bucket")
        for name in served:
            if name not in self.graphs:
                raise ValueError(f"the graph {name!r} is to be served, but is not listed")
            graph = self.graphs[name]
            if not graph.inputs or graph.inputs[0].shape[1:] != graph.spec.shape:
                raise ValueError(f"the graph {name!r} is to be served, but takes no coefficients of its spec")
            if not (classes := graph.outputs[0].shape[-1]):
                raise ValueError(f"the graph {name!r} is to be served, but its output has no size")
            if self.task != "embed" and classes != len(self.labels):
                raise ValueError(f"expected {classes} labels for the graph {name!r}, got {len(self.labels)}")
        for name, graph in self.graphs.items():
            if "float32" not in graph.files and not self.is_bare:
                raise ValueError(f"the graph {name!r} has no float32 file")
        if self.buckets:
            spec = self.graphs[served[0]].spec
            for size in (spec.resize, spec.longest), (spec.longest, spec.resize):
                self.bucket(spec.fitted(*size))
        return self

    @property
    def served_graphs(self) -> dict[str, Graph]:
        """The graphs that a backend has to load."""
        return {name: self.graphs[name] for name in self._served()}

    @property
    def spec(self) -> InputSpec:
        """What an image is read for: the last served graph's, which needs the most of it."""
        return self.graphs[self._served()[-1]].spec

    @property
    def output_size(self) -> int:
        """How many classes it has, or how many numbers its embedding."""
        return self.graphs[self._served()[-1]].outputs[0].shape[-1] or 0

    def bucket(self, fitted: InputSpec) -> str:
        rows, columns, _ = fitted.shape
        for name in self.buckets:
            most_rows, most_columns, _ = self.graphs[name].spec.shape
            if rows <= most_rows and columns <= most_columns:
                return name
        raise ValueError(f"no bucket holds {rows}×{columns} blocks")

    def _served(self) -> tuple[str, ...]:
        return tuple(step.graph for step in self.passes) or self.buckets
