from dataclasses import replace

import numpy as np
import pytest
import torch
from forked import forked
from lessons import arguments, checkpoint
from service import free_port
from shapes import DISC, SCENES, WEDGE, edit, reduced, write_shapes
from tiny_rcnn import HEADS, tiny_design, tiny_rcnn
from torch.nn.functional import interpolate

from dcformer.models.rcnn.model import Rcnn
from dcformer.models.rcnn.presets import RCNNS
from dcformer.models.weights.trained import Trained
from dcformer.training.batches import seed_all
from dcformer.training.detection import losses
from dcformer.training.detection.coco import read_split
from dcformer.training.detection.examples import make_example
from dcformer.training.detection.recipes import RECIPES
from dcformer.training.errors import BadRun
from dcformer.training.loop import Loop
from dcformer.training.settings import RunSettings
from dcformer.training.tasks import train

CLASSES = {DISC: 0, WEDGE: 1}


@pytest.fixture
def data(tmp_path):
    return write_shapes(tmp_path / "data")


@pytest.fixture
def pictures(data):
    return read_split(data / "train.json").pictures


@pytest.fixture
def small_paper(monkeypatch):
    """The paper's recipe, with all its random draws, on small heads."""
    monkeypatch.setitem(RECIPES, "paper", replace(RECIPES["paper"], regions=16, heads=HEADS))


def test_boxes_and_masks_stay_on_their_objects_through_every_crop_scale_and_flip(pictures):
    design, shapes = tiny_design(size=320), set()
    for seed in range(30):
        seed_all(seed)
        example = make_example(pictures[seed % 2], CLASSES, design, multi_scale=True, flip=True)
        shapes.add(example.pixels.shape)
        assert np.less_equal(example.pixels.shape[1:], np.multiply(example.bucket, 4)).all()
        targets = losses.mask_targets(example.boxes, torch.arange(len(example.boxes)), example)
        for box, kind, target in zip(example.boxes, example.classes, targets, strict=True):
            left, top, right, bottom = (box / 2).round().int().tolist()  # τ=2 resizes to half the DCT's pixels
            if min(right - left, bottom - top) > 20:
                seen = example.pixels[2 * kind, top:bottom, left:right].float()
                seen = interpolate(seen[None, None], 28, mode="area")[0, 0] > 160
                assert (seen == target).float().mean() > 0.92
    assert len(shapes) > 10


@pytest.mark.parametrize(("recipe", "short", "long"), [("paper", 800, 1333), ("paper-1.5x", 1200, 1666)])
def test_the_papers_sizes(pictures, recipe, short, long):
    design, sides = RECIPES[recipe].applied_to(RCNNS[0].design), []
    assert (design.size, design.longest) == pytest.approx((short, long), abs=1)
    for seed in range(40):
        seed_all(seed)
        example = make_example(pictures[2], CLASSES, design, multi_scale=True, flip=False)
        sides.append(sorted(2 * side for side in example.pixels.shape[1:]))
        assert np.prod(example.bucket) * 16 < 1.6 * example.pixels[0].numel()  # little of it is padding
    shorts, longs = zip(*sides, strict=True)
    assert (min(shorts), max(shorts)) == (0.6 * short, short) and max(longs) <= long


def test_a_box_in_a_crowd_is_neither_a_hit_nor_background(data):
    crowd = {"image_id": 0, "category_id": DISC, "iscrowd": 1, "bbox": [0, 64, 60, 32]}
    picture = read_split(edit(data / "train.json", lambda c: c["annotations"].append(crowd))).pictures[0]
    example = make_example(picture, CLASSES, tiny_design(size=96), multi_scale=False, flip=False)
    boxes = torch.tensor([[5.0, 70, 25, 90], [100, 0, 120, 20], [66, 30, 122, 88]])
    chosen, objects = losses.sample(boxes, example, losses.Matcher(0.5, 0.5), losses.ANCHOR_SAMPLER)
    assert (example.classes.tolist(), chosen.tolist(), objects.tolist()) == ([0, 1], [2, 1], [1])


@pytest.mark.parametrize("options", [{"backbone": "nat-t"}, {"cascade": True}], ids=["nat", "cascade"])
@pytest.mark.parametrize("number", [0, 2], ids=["objects", "empty"])
def test_every_parameter_gets_a_finite_gradient(pictures, options, number):
    """Under torchrun, the other processes would wait for one that got none."""
    model = tiny_rcnn(**options).requires_grad_().train()
    found = losses.RcnnLosses(model, 16)(make_example(pictures[number], CLASSES, model.design, False, False))
    sum(found.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert [name for name, loss in found.items() if loss == 0] == (["proposal", "box", "mask"] if number else [])


def test_an_interrupted_run_resumes_to_the_very_same_weights(data, tmp_path, small_paper, monkeypatch):
    settings, learn = reduced(data, True, recipe="paper", epochs=2, batch_size=2, save_every=0), Loop.learn
    train(settings, tmp_path / "whole")

    def interrupted(loop, loaded):
        if loop.step == 3:
            raise KeyboardInterrupt
        return learn(loop, loaded)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "learn", interrupted)
        train(settings, tmp_path / "cut")
    assert checkpoint(tmp_path / "cut")["step"] == 3
    train(settings, tmp_path / "cut", resume=True)
    whole, cut = (Trained.load(tmp_path / name) for name in ("whole", "cut"))
    torch.testing.assert_close(cut.state, whole.state, rtol=0, atol=0)
    assert (list(cut.labels), list(cut.indices)) == (["disc", "never seen", "wedge"], [DISC, 9, WEDGE])


def test_two_processes_learn_what_one_does_though_one_has_an_empty_image(tmp_path):
    """They get the variables that torchrun sets. The classifier's test runs torchrun itself."""
    settings = reduced(write_shapes(tmp_path / "data", SCENES[1:]), from_scratch=False, backbone="nat-t", batch_size=2)
    settings = settings.model_copy(update={"epochs": 2, "lr": 1e-4})
    train(settings, tmp_path / "one")
    words, log = arguments(settings, tmp_path / "two"), tmp_path / "log"
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}
    group["CUDA_VISIBLE_DEVICES"] = ""
    with forked(words, log, RANK="0", **group) as first, forked(words, log, RANK="1", **group) as second:
        pass
    assert (first.exitcode, second.exitcode) == (0, 0), log.read_text()
    assert "2 × cpu" in log.read_text() and log.read_text().count("On 2 validation images") == 1
    one, two = (checkpoint(tmp_path / name)["optimizer"]["state"] for name in ("one", "two"))
    torch.testing.assert_close(two, one, rtol=1e-2, atol=1e-4)


def test_boxes_alone_make_a_model_without_masks_and_one_file_is_split(tmp_path, small_paper):
    file = write_shapes(tmp_path / "data", names=["labels.json"]) / "labels.json"
    edit(file, lambda content: [each.pop("segmentation") for each in content["annotations"]])
    report = train(reduced(file.parent, recipe="paper"), tmp_path / "run")
    assert report[0] == "On 1 validation images:"
    assert Rcnn.of(Trained.load(tmp_path / "run")).outputs == ("scores", "boxes")


def test_detr_is_refused_before_its_data_is_read(tmp_path):
    with pytest.raises(BadRun, match="dct-detr-r50 is converted, and cannot be trained"):
        train(RunSettings(preset="dct-detr-r50", data=tmp_path / "absent"), tmp_path / "run")
