"""Serves tuned RGB Swin as ours is served: several HTTP processes pass files to the one that holds the GPU."""

import argparse
import asyncio
import mmap
import multiprocessing
import os
import socket
import threading
from typing import TYPE_CHECKING

import numpy as np
import uvicorn
import uvloop
from fastapi import FastAPI, Request, Response

from ...common.errors import ImageError
from ...common.host import core_count
from ...frontend.limits import MAX_BYTES
from ...hub.store import resolve
from ...runtime.tasks.task import Stopwatch
from .answer import answer

if TYPE_CHECKING:
    from .rgb import RgbSwin

SLOTS = 64  # for each HTTP process
_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE: only the pages that a file touches count
ASKED = np.dtype([("slot", np.int32), ("size", np.int32)])


class Exchange:
    """A slot holds a file and its logits. Pipes carry the slots' numbers, so one read takes all that are waiting."""

    def __init__(self, processes: int, classes: int) -> None:
        def shared(width: int, dtype: type) -> np.ndarray:
            size = processes * SLOTS * width * np.dtype(dtype).itemsize
            return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_SHARED | _NO_RESERVE), dtype).reshape(-1, width)

        self.files, self.logits = shared(MAX_BYTES, np.uint8), shared(classes, np.float32)
        self.asked = os.pipe()
        self.answered = [os.pipe() for _ in range(processes)]


def serve_http(exchange: Exchange, number: int, port: int) -> None:
    app = FastAPI()
    free: asyncio.LifoQueue[int] = asyncio.LifoQueue()
    for slot in range(number * SLOTS, (number + 1) * SLOTS):
        free.put_nowait(slot)
    waiting: dict[int, asyncio.Future[None]] = {}

    def wake() -> None:
        for slot in np.frombuffer(os.read(exchange.answered[number][0], 4 * SLOTS), np.int32).tolist():
            waiting.pop(slot).set_result(None)

    async def classify(request: Request) -> Response:
        slot, size = await free.get(), 0
        try:
            async for chunk in request.stream():
                exchange.files[slot, size : size + len(chunk)] = np.frombuffer(chunk, np.uint8)
                size += len(chunk)
            done = waiting[slot] = asyncio.get_running_loop().create_future()
            os.write(exchange.asked[1], np.array((slot, size), ASKED).tobytes())
            await done
            return Response(answer(exchange.logits[slot], Stopwatch()).model_dump_json(), media_type="application/json")
        except ImageError as error:
            return Response(str(error), error.status)
        finally:
            free.put_nowait(slot)

    async def run() -> None:
        asyncio.get_running_loop().add_reader(exchange.answered[number][0], wake)
        listener = socket.create_server(("127.0.0.1", port), reuse_port=True)
        await uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).serve([listener])

    app.add_route("/classify", classify, ["POST"])
    app.add_route("/readyz", lambda _: Response())
    uvloop.run(run())


def serve_lane(exchange: Exchange, model: "RgbSwin") -> None:
    while True:
        asked = np.frombuffer(os.read(exchange.asked[0], ASKED.itemsize * model.max_batch), ASKED)
        slots = asked["slot"]
        exchange.logits[slots] = model.logits([exchange.files[slot, :size] for slot, size in asked.tolist()])
        for number in set((slots // SLOTS).tolist()):
            os.write(exchange.answered[number][1], slots[slots // SLOTS == number].tobytes())


def serve(model: str, backend: str, method: str, cascade: bool, port: int) -> None:
    bundle = resolve(model)
    exchange = Exchange(max(1, core_count() // 2), len(bundle.manifest.labels))
    fork = multiprocessing.get_context("fork")  # before CUDA starts
    loaded = fork.Event()

    def once_loaded(number: int) -> None:
        loaded.wait()
        serve_http(exchange, number, port)

    for number in range(len(exchange.answered)):
        fork.Process(target=once_loaded, args=[number], daemon=True).start()

    from .rgb import RgbSwin

    rgb = RgbSwin(bundle, backend, method, cascade)
    lanes = [threading.Thread(target=serve_lane, args=(exchange, rgb), daemon=True) for _ in range(rgb.lanes)]
    for lane in lanes:
        lane.start()
    loaded.set()
    lanes[0].join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("backend")
    parser.add_argument("method")
    parser.add_argument("--cascade", action="store_true")
    parser.add_argument("--port", type=int, required=True)
    serve(**vars(parser.parse_args()))
