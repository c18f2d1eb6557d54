"""Heavy work in a process of its own, which never outlives the one that asked for it."""

import contextlib
import io
import logging
import os
import runpy
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import psutil

from .errors import DCFormerError
from .extras import naming_the_extra

log = logging.getLogger(__name__)


class BuildFailed(DCFormerError):
    code = "build_failed"


class Child:
    """Runs a module. `report` gets each line of its log; without it, they go to our stderr."""

    def __init__(self, module: str, *arguments: str, report: Callable[[str], None] | None = None) -> None:
        level = logging.getLevelName(log.getEffectiveLevel())
        self._report = report
        self._process = psutil.Popen(
            [sys.executable, "-P", "-m", module, level, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if report else None,
            errors="replace",
        )
        with contextlib.suppress(OSError):  # if memory runs out, Linux then ends the child and not its parent
            Path(f"/proc/{self._process.pid}/oom_score_adj").write_text("1000")

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def lower_priority(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 0) or min(self._process.nice() + 10, 19))

    def wait(self, doing: str) -> None:
        with self._process as process:
            try:
                if self._report:
                    for line in filter(None, map(str.strip, process.stderr)):
                        self._report(line)
                said, status = process.stdout.read().strip().splitlines(), process.wait()
            finally:
                self.kill()
        if status:
            raise BuildFailed(said[-1] if said else f"{doing} ended with status {int(status)}; the log has the cause")

    def kill(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.suspend()  # so that it starts no more
            for process in (*self._process.children(recursive=True), self._process):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


def run_as_child(main: Callable[..., None]) -> None:
    """The other end of `Child`. Standard output carries only the error."""
    level, *arguments = sys.argv[1:]
    logging.basicConfig(format="%(message)s")
    logging.getLogger("dcformer").setLevel(level)
    when_parent_ends(lambda: os._exit(1))
    try:
        with contextlib.redirect_stdout(io.StringIO()), naming_the_extra("this"):
            main(*arguments)
    except DCFormerError as error:
        print(error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def when_parent_ends(stop: Callable[[], object]) -> None:
    """Call `stop` once the parent has gone, even by SIGKILL. The parent holds our standard input, and never writes.

    The pipe moves to another descriptor first. On Windows, a library that looks at standard input as it loads, as
    NumPy's do, would wait for the pending read to end.
    """
    pipe = os.dup(sys.stdin.fileno())
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), sys.stdin.fileno())

    def watch() -> None:
        os.read(pipe, 1)
        stop()

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":  # runs a module as `python -m` does, and ends it with its parent
    when_parent_ends(lambda: os.kill(os.getpid(), signal.SIGTERM))
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
