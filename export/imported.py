"""A model of transformers' as a bare bundle. It needs neither torch nor transformers."""

from pathlib import Path

from ..models.weights.imported import imported
from ..models.weights.repository import Repository
from ..runtime.bundle.manifest import Pass, outcomes
from .bare import write_bare_classifier, write_bare_embedder


def write_bare_repository(repository: Repository, folder: Path) -> None:
    """Each lower precision is checked when it loads."""
    weights, provenance = imported(repository, repository.task), f"converted from {repository.origin}"
    if repository.task == "embed":
        return write_bare_embedder(folder, weights, provenance, {})
    passes = [(Pass(graph="coefficients"), weights)]
    write_bare_classifier(folder, passes, repository.labels, provenance, outcomes({}), repository.activation)
