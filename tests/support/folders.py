"""Folders for `classify --out`, and its rows."""

import contextlib
import json
import os

import pytest
from service import jpeg, wait_until

import dcformer


def write_photos(folder, count):
    """That many good files, and two bad ones."""
    folder.mkdir()
    for number in range(count):
        (folder / f"{number:04}.jpg").write_bytes(jpeg(number))
    (folder / "cut.jpg").write_bytes(jpeg()[:-200])
    (folder / "empty.jpg").touch()
    return folder


def read_rows(out):
    return [json.loads(line) for part in sorted(out.glob("part-*.jsonl")) for line in part.read_text().splitlines()]


def check_rows(rows, photos, bundle):
    """Each file has one row, with its own answer."""
    files = sorted(photos.iterdir())
    rows = sorted(rows, key=lambda row: row["path"])
    assert [row["path"] for row in rows] == list(map(str, files))
    with dcformer.load(bundle, backend="onnxruntime") as model:
        for row, own in zip(rows, model.classify(files), strict=True):
            if isinstance(own, dcformer.ImageError):
                assert (row["code"], row["error"]) == (own.code, str(own))
            else:
                assert row["predictions"][0] == pytest.approx(own.predictions[0].model_dump(), abs=1e-4)


class Gate:
    """Puts a pipe in a file's place, so that a job stops there however fast the machine is. The job must name it."""

    def __init__(self, file):
        self._file, self._aside = file, file.with_name(f".{file.name}")
        file.rename(self._aside)
        os.mkfifo(file)

    @contextlib.contextmanager
    def holding_a_reader(self):
        """Waits for one, puts the file back for the next, and at the end gives this one the file's bytes."""
        ends = []

        def opened():
            with contextlib.suppress(OSError):  # while nothing reads
                ends.append(os.open(self._file, os.O_WRONLY | os.O_NONBLOCK))
            return ends

        wait_until(opened, 240)
        self._aside.replace(self._file)
        try:
            yield
            with contextlib.suppress(BrokenPipeError):
                os.write(ends[0], self._file.read_bytes())
        finally:
            os.close(ends[0])
