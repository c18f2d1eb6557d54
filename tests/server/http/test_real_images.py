"""The default service, on real weights and on files as people save them."""

import csv
import io

import pytest
from PIL import Image
from service import serving

CAUSES = ("empty_image", "corrupt_image", "truncated_image", "unsupported_image", "image_too_large")


@pytest.fixture(scope="module")
def default(shared_data, default_bundle):
    with serving() as service:
        yield service


def test_every_form_gets_its_expected_result(default, shared_data):
    folder = shared_data / "jpeg/forms"
    clean = default.classify((folder / "clean.jpg").read_bytes()).json()
    assert clean["predictions"][0]["label"].startswith("tiger")

    def result(name):
        reply = default.classify((folder / name).read_bytes())
        if reply.status_code != 200:
            return "refuse" if reply.is_client_error and reply.json()["code"] in CAUSES else reply.text
        (best, *_), (wanted, *_) = reply.json()["predictions"], clean["predictions"]
        upright = all(reply.json()[side] == clean[side] for side in ("width", "height"))
        same = upright and best["index"] == wanted["index"] and abs(best["score"] - wanted["score"]) < 0.2
        return "same" if same else "own"

    allowed = {"same": {"same"}, "own": {"own", "same"}, "refuse": {"refuse"}, "either": {"same", "refuse"}}
    rows = list(csv.reader((folder / "expected.csv").read_text().splitlines()))[1:]
    assert rows
    assert {name: got for name, expected in rows if (got := result(name)) not in allowed[expected]} == {}


def test_every_jpeg_that_pillow_opens_is_answered_and_the_rest_are_refused(default, shared_data):
    files = sorted((shared_data / "jpeg/suite").rglob("*.jpg"))
    assert files
    wrong = {}
    for file in files:
        reply = default.classify(file.read_bytes())
        try:
            size = Image.open(io.BytesIO(file.read_bytes())).convert("RGB").size
        except OSError:
            right = reply.status_code == 200 or reply.is_client_error
        else:
            right = reply.status_code == 200 and (reply.json()["width"], reply.json()["height"]) == size
        if not right:
            wrong[f"{file.parent.name}/{file.name}"] = reply.text
    assert wrong == {}
