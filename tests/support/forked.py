"""Runs `dcformer train` in a process of its own, forked from one that has imported torch. That saves 7 s a start."""

import contextlib
import multiprocessing
import os
import signal
import sys

import torch

from dcformer.cli.main import main
from dcformer.training.loop import Loop


@contextlib.contextmanager
def forked(words, output, errors=None, first=None, **variables):
    """The process has ended when the block does. Without a file for `errors`, they go to `output`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["dcformer.training.tasks", "dcformer.cli.main", "dcformer.pictures.confusion"])
    process = context.Process(target=_run, args=(words, output, errors or output, first, variables))
    process.start()
    try:
        yield process
        process.join(300)
    finally:
        process.kill()


def _run(words, output, errors, first, variables):
    for number, path in (1, output), (2, errors):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY), number)
    os.environ.update(variables)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    torch.set_num_threads(1)
    if first:
        first()
    sys.argv = ["dcformer", *words]
    main()


def kill_after_step_7():
    """With a checkpoint after step 5."""
    learn = Loop.learn

    def learn_until_killed(self, loaded):
        loss = learn(self, loaded)
        if self.step == 5:
            self.saved_at -= 1e6
        if self.step == 7:
            self.curves.flush()
            os.kill(os.getpid(), signal.SIGKILL)
        return loss

    Loop.learn = learn_until_killed
