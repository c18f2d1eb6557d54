"""Every image in a folder is found, and all else is accounted for."""

import os
import threading

import pytest
from plain_frontend import encode, picture

from dcformer.cli.files import Printer
from dcformer.frontend import sources
from dcformer.frontend.sources import Skipped, encoded, images_under

JPEG, TIFF = encode(picture(16, 16)), encode(picture(16, 16), "TIFF")


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def search(folder):
    skipped = {}
    images = images_under(folder, lambda path, reason: skipped.update({str(path.relative_to(folder)): reason}))
    return [str(path.relative_to(folder)) for path in images], skipped


def test_images_are_known_by_their_content_and_come_in_order(tmp_path):
    images = {"a.HIF": b"", "download": JPEG, "scan.dat": TIFF, "b/1.jpeg": b"broken", "b/2.JPG": JPEG}
    write(
        tmp_path, images | {"b/._2.JPG": b"", ".trash/3.jpg": JPEG, "cars": b"BMW", "a.nef": TIFF, "a.jxl": b"\xff\n"}
    )
    os.mkfifo(tmp_path / "x.jpg")
    assert search(tmp_path) == (
        list(images),
        {
            **dict.fromkeys(["b/._2.JPG", ".trash"], Skipped.HIDDEN),
            **dict.fromkeys(["a.nef", "a.jxl"], Skipped.UNSUPPORTED),
            "cars": Skipped.NOT_IMAGE,
            "x.jpg": Skipped.SPECIAL,
        },
    )


def test_links_are_followed_once(tmp_path):
    write(tmp_path, {"in/real/1.jpg": JPEG, "far/deep/2.jpg": JPEG, "outside.jpg": JPEG})
    links = {
        "alias": "real",
        "b": "../far/deep",
        "c": "../far",
        "d": "../far",
        "up": "..",
        "real/loop": "..",
        "lost": "?",
    }
    for name, target in (links | {"lost.jpg": "?"}).items():
        (tmp_path / "in" / name).symlink_to(target)
    assert search(tmp_path / "in") == (
        ["lost.jpg", "b/2.jpg", "real/1.jpg"],
        dict.fromkeys(["alias", "c/deep", "d", "up", "real/loop"], Skipped.REPEATED) | {"lost": Skipped.BROKEN_LINK},
    )


def test_an_unreadable_folder_is_reported_and_the_search_goes_on(tmp_path, monkeypatch, capsys):
    write(tmp_path, {"a/1.jpg": JPEG, "lost+found/2.jpg": JPEG, "z/3.jpg": JPEG})
    scandir = os.scandir

    def refusing(path):  # permissions would not hold for root
        if path.endswith("lost+found"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    printer = Printer(False, lambda _: ())
    assert [path.name for path in printer.files([tmp_path])] == ["1.jpg", "3.jpg"]
    printer.count_skipped()
    assert printer.failed
    assert capsys.readouterr().err.endswith("lost+found: cannot list the folder\nskipped 1: 1 unreadable folder\n")


@pytest.mark.parametrize("content", [b"", JPEG * 500], ids=["no-writer", "writer"])
def test_a_named_pipe_is_read_if_it_has_a_writer(tmp_path, monkeypatch, content):
    os.mkfifo(pipe := tmp_path / "pipe.jpg")
    if content:
        threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    else:
        monkeypatch.setattr(sources, "PIPE_SECONDS", 0)
    assert encoded(pipe) == content
