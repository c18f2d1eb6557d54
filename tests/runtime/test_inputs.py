"""What a Python caller may pass, and a model's life around `fork` and `close`."""

import io
import subprocess
import sys
import weakref

import numpy as np
import pytest
from PIL import Image
from plain_frontend import encode, picture

import dcformer
from dcformer.runtime.backends.table import open_backend
from dcformer.runtime.bundle.folder import Bundle
from dcformer.runtime.model import Model
from dcformer.runtime.scheduling.batcher import Batcher

PICTURES = [picture(90, 80, seed) for seed in range(6)]
FILES = [encode(each, "BMP") for each in PICTURES]  # of one length
PIXELS = np.asarray(PICTURES[0])


@pytest.fixture(scope="module")
def model(tiny_bundle):
    with dcformer.load(tiny_bundle, backend="onnxruntime", precision="float32") as model:
        yield model


def scores(answers):
    return np.array([[each.score for each in answer.predictions] for answer in answers])


def same(answers, expected):
    sizes = [[(answer.width, answer.height) for answer in each] for each in (answers, expected)]
    return sizes[0] == sizes[1] and np.allclose(scores(answers), scores(expected), atol=1e-5)


@pytest.mark.parametrize("kind", ["bytearray", "view", "file", "path", "array", "image"])
def test_a_generator_may_refill_what_it_gave(model, kind, tmp_path):
    def refilled():
        buffer, path, array, image = bytearray(FILES[0]), tmp_path / "next", PIXELS.copy(), PICTURES[0].copy()
        for data, source in zip(FILES, PICTURES, strict=True):
            buffer[:], array[:] = data, source
            image.paste(source)
            path.write_bytes(data)
            with path.open("rb") as file:
                view = memoryview(buffer).toreadonly()
                yield {"bytearray": buffer, "view": view, "file": file, "path": path, "array": array, "image": image}[
                    kind
                ]
        path.unlink()

    assert same(model.classify(refilled()), model.classify(FILES))


def test_a_buffer_may_be_reused_once_its_image_is_started(model):
    buffer, futures = bytearray(), []
    for buffer[:] in FILES:
        futures.append(model.start_classify(buffer))
    assert same([future.result() for future in futures], model.classify(FILES))


def test_every_form_of_one_image_gets_one_answer(model, tmp_path):
    (tmp_path / "a").write_bytes(FILES[0])
    PICTURES[0].save(saved := io.BytesIO(), "PNG")
    (within := io.BytesIO(b"head" + FILES[0])).seek(4)
    arrays = PIXELS, PIXELS / 255, PIXELS.astype(int), PIXELS.astype(np.uint16) * 257, np.frombuffer(FILES[0], np.uint8)
    with (tmp_path / "a").open("rb") as file:
        forms = file, file, saved, within, PICTURES[0], PIXELS[:, ::-1].copy()[:, ::-1], *arrays
        assert same([model.classify(form) for form in forms], model.classify([FILES[0]] * len(forms)))
    assert same(list(model.classify_each(str(tmp_path / "a"))), model.classify(FILES[:1]))
    assert same(model.classify(np.stack(PICTURES)), model.classify(FILES))
    assert same(model.classify(np.array([str(tmp_path / "a")])), model.classify(FILES[:1]))


def test_decoded_images_are_turned_flattened_and_left_as_they_were(model):
    drawing = Image.new("RGBA", (90, 80))
    drawing.putalpha(PICTURES[0].convert("L"))
    before = drawing.tobytes()
    assert same(model.classify([drawing, np.asarray(drawing)]), model.classify([encode(drawing, "PNG")] * 2))
    assert drawing.tobytes() == before
    turned = encode(drawing, "PNG", orientation=6)
    assert same([model.classify(Image.open(io.BytesIO(turned)))], [model.classify(turned)])


def test_whatever_is_not_an_image_fails_alone(model):
    (closed := io.BytesIO()).close()
    bad = {
        "null": "a\0b.jpg",
        "surrogates": "\ud800.jpg",
        "closed file": closed,
        "'rb'": io.StringIO("text"),
        "NoneType": None,
        "[3, 80, 90]": PIXELS.transpose(2, 0, 1),
        "from 0 to 1": PIXELS / 64 - 2,
        "no pixels": Image.new("RGB", (0, 5)),
        "truncated": Image.open(io.BytesIO(FILES[0][:5000])),
    }
    for form in list, iter:
        first, *errors, last = model.classify(form([FILES[0], *bad.values(), FILES[1]]))
        assert same([first, last], model.classify(FILES[:2]))
        for words, error in zip(bad, errors, strict=True):
            assert isinstance(error, dcformer.ImageError) and words in str(error)
    with pytest.raises(TypeError, match="got int"):
        model.classify(5)


def test_a_detector_takes_them_too(tiny_detector):
    with dcformer.load(tiny_detector, backend="onnxruntime") as detector:
        assert detector.detect(PIXELS, 0) == detector.detect(io.BytesIO(FILES[0]), 0)


def test_close_frees_the_backend_while_the_model_lives(tiny_bundle):
    backend = open_backend(Bundle.open(tiny_bundle), "onnxruntime")
    model, freed = Model(backend.bundle, Batcher(backend)), weakref.ref(backend)
    del backend
    model.classify(FILES)
    assert freed() is not None
    model.close()
    assert freed() is None
    model.close()
    with pytest.raises(dcformer.DCFormerError, match="closed"):
        model.classify(FILES[0])


FORKING = """
import os, signal, sys, warnings, dcformer
warnings.simplefilter("ignore", DeprecationWarning)
bundle, file = sys.argv[1:]
models = [dcformer.load(bundle, backend=name, precision="float32") for name in ("onnxruntime", "openvino")]
def best():
    return [answer.predictions[0].index for model in models for answer in model.classify([file] * 4)]
expected = best()
if not (child := os.fork()):
    signal.alarm(120)
    sys.exit(best() != expected)
sys.exit(os.waitpid(child, 0)[1] != 0 or best() != expected)
"""


def test_a_forked_child_answers_and_ends(tiny_bundle, tmp_path):
    (tmp_path / "a").write_bytes(FILES[0])
    subprocess.run([sys.executable, "-c", FORKING, tiny_bundle, tmp_path / "a"], check=True)
