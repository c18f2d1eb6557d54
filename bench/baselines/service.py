"""A minimal FastAPI service around an RGB baseline, as most teams would write it."""

import argparse
from collections.abc import Callable
from pathlib import Path

from ...runtime.results import Answer
from .runtimes import RUNTIMES, TUNED, USUAL, Mode, Runtime


def serve_plain(task: str, answer: Callable[[bytes], Answer], port: int) -> None:
    import uvicorn
    from fastapi import FastAPI, Request, Response
    from fastapi.concurrency import run_in_threadpool

    from ...common.errors import ImageError

    app = FastAPI()

    @app.post(f"/{task}")
    async def route(request: Request) -> Response:
        try:
            result = await run_in_threadpool(answer, await request.body())
        except ImageError as error:
            return Response(str(error), error.status, media_type="text/plain")
        return Response(result.model_dump_json(), media_type="application/json")

    @app.get("/readyz")
    async def readyz() -> None:
        return None

    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning", access_log=False)


def serve_baseline(task: str, load: Callable[[Path, Runtime, Mode], object]) -> None:
    """The command line of an RGB row."""
    parser = argparse.ArgumentParser()
    parser.add_argument("graph", type=Path)
    parser.add_argument("runtime", choices=RUNTIMES)
    parser.add_argument("mode", choices=[USUAL, *TUNED])
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()
    model = load(arguments.graph, RUNTIMES[arguments.runtime], arguments.mode)
    serve_plain(task, getattr(model, task), arguments.port)
