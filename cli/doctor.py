"""`dcformer doctor`"""

from typing import Annotated

import typer

from ..common.text import printable


def doctor(
    model: Annotated[str | None, typer.Option(help="The preset or bundle to try. Default: the default preset.")] = None,
) -> None:
    """Say what this machine has, which backend `auto` takes on it, and how to get a faster one."""
    from ..hub.store import resolve
    from ..runtime.backends.table import BACKENDS
    from ..runtime.doctor import survey, trial

    for name, found in survey().items():
        _row(name, found)
    bundle = resolve(model)
    print(f"\nBackends for {printable(bundle.name)}, in the order that auto tries them:", flush=True)
    verdict = trial(bundle)
    outcomes = {name: f"no: {reason}" for name, reason in verdict.refusals.items()}
    if chosen := verdict.chosen:
        outcomes[chosen.backend] = f"auto takes this one, {chosen.how}"
    for name in BACKENDS:
        _row(name, outcomes.get(name, "not tried"))
    print("\nTo go faster:", *(f"- {line}" for line in verdict.advice), sep="\n")
    if chosen is None:
        raise typer.Exit(1)


def _row(name: str, text: str) -> None:
    print(f"{name:<18}{printable(text)}", flush=True)
