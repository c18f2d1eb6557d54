"""What the supervisor tells an HTTP process: first its plan, and then a link to each model, as they come.

They go down a socket that is the process's standard input, where `ps` cannot show the keys.
"""

import os
import pickle
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...common.host import memory_file
from ..settings import Settings

MAX_FILES = 252  # Linux passes 253 in one message


@dataclass(frozen=True)
class WorkerPlan:
    """The process inherits its files."""

    settings: Settings
    number: int
    processes: int
    models: int  # how many links to wait for before it is ready
    state: int  # the file that holds the `SharedState`
    lock: int  # a file, locked while a large image is decoded
    channel: int  # a socket: connections come down it, and one byte goes up once the process is ready

    @property
    def files(self) -> list[int]:
        return [self.state, self.channel, self.lock]


def send_message(control: socket.socket, message: object, files: Sequence[int] = ()) -> None:
    """The message goes in a file, since a model's labels can be more than a socket holds."""
    with os.fdopen(memory_file("dcformer-message"), "wb") as file:
        pickle.dump(message, file)
        file.seek(0)
        socket.send_fds(control, [b"o"], [file.fileno(), *files])


def receive_message(control: socket.socket) -> tuple[Any, list[int]]:
    """Ends this process if the supervisor is gone."""
    said, files, *_ = socket.recv_fds(control, 1, MAX_FILES + 1)
    if not said:
        os._exit(1)
    with os.fdopen(files[0], "rb") as file:
        return pickle.load(file), files[1:]
