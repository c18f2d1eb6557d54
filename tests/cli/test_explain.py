import numpy as np
import pytest
from PIL import Image
from service import dcformer, jpeg
from typer.testing import CliRunner

from dcformer.cli.main import app
from dcformer.common.errors import DCFormerError
from dcformer.models.weights.checkpoints import Hints
from dcformer.pictures.attention import Explainer


def test_the_picture_is_drawn_and_a_bad_file_fails_alone(tmp_path):
    for name, content in {"$a_{猫.jpg": jpeg(1), "b.jpg": b"", "old.attention.png": b""}.items():
        (tmp_path / name).write_bytes(content)
    ended = CliRunner().invoke(app, ["explain", str(tmp_path), "--out", str(tmp_path / "drawn")])
    *_, ours, theirs, picture = ended.stdout.splitlines()
    assert ended.exit_code == 1 and "b.jpg" in ended.stderr and ended.stderr.count("\n") == 1
    assert ours.endswith("(dcformer-swin-t)") and theirs.endswith("(RGB Swin-T)")
    assert picture == str(tmp_path / "drawn/$a_{猫.attention.png")
    assert np.asarray(Image.open(picture)).std() > 10


def test_both_models_look_at_the_tiger_whichever_way_it_is_stored(shared_data):
    ours, theirs = Explainer("dcformer-swin-t", Hints(), False).explain(shared_data / "jpeg/forms/exif-6.jpg").looks
    assert ours.label == theirs.label == "tiger"
    assert np.corrcoef(ours.shares.ravel(), theirs.shares.ravel())[0, 1] > 0.8
    head, grass = ours.shares[4:10, 1:7], ours.shares[20:26, 20:26]
    assert head.min() > grass.mean()


def test_an_image_is_never_drawn_over(tmp_path):
    (tmp_path / "a.jpg").write_bytes(jpeg())
    ended = dcformer("explain", tmp_path / "a.jpg", "--out", tmp_path / "a.jpg")
    assert ended.returncode == 1 and "is one of the images" in ended.stderr
    assert (tmp_path / "a.jpg").read_bytes() == jpeg()


@pytest.mark.parametrize(("name", "saying"), [("dct-detr-r50", "the detector"), ("dcformer-nat-t", "no weights")])
def test_a_model_that_cannot_be_explained_says_why(name, saying):
    with pytest.raises(DCFormerError, match=saying):
        Explainer(name, Hints(), False)
