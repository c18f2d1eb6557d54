"""The `dcformer` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

import io
import logging
import sys
from typing import Annotated

import typer

from .. import __version__
from ..common.errors import DCFormerError
from ..common.extras import naming_the_extra
from ..runtime.tasks.table import TASKS
from .bench import bench, evaluate
from .doctor import doctor
from .explain import explain
from .export import export
from .models import models
from .select import select
from .serve import serve
from .tasks import task_command
from .terminal import complain
from .train import train

app = typer.Typer(
    help="Labels, boxes and masks from a JPEG's own DCT coefficients.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
COMMANDS = {
    "serve": serve,
    **{name: task_command(task) for name, task in TASKS.items()},
    **{command.__name__: command for command in (train, select, export, explain, models, bench, doctor)},
    "eval": evaluate,
}
EXTRAS = {"train": "train", "select": "train", "export": "export", "explain": "export", "bench": "bench"}
for name, command in COMMANDS.items():
    app.command(name)(naming_the_extra(f"the command {name}", EXTRAS.get(name, ""))(command))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"dcformer {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="dcformer")
    except (DCFormerError, OSError) as error:
        complain(str(error))
        sys.exit(1)
