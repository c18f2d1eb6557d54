"""How the tuned RGB row is chosen, and how the report names it."""

import numpy as np
import pytest
import timm
import torch
from service import jpeg

from dcformer.bench.baselines.classifier_weights import RgbWeights
from dcformer.bench.baselines.detr_weights import DetrWeights
from dcformer.bench.baselines.runtimes import RUNTIMES, TUNED
from dcformer.bench.errors import BenchFailed
from dcformer.bench.evaluation.quality import Check
from dcformer.bench.race import tables
from dcformer.bench.race.report import Race, RacePlan, Report, Row, TuningTrial
from dcformer.bench.race.tuning import choose, tune
from dcformer.bench.race.turns import Speed, Turn
from dcformer.bench.tables import markdown
from dcformer.models.detr.coco import CATEGORIES
from dcformer.models.presets import PRESETS
from dcformer.pictures.chart import chart


def judged(name):
    return Check(images=100, agreement=0.72 if name == "saturates" else 1, passes=name != "saturates")


@pytest.fixture
def candidates():
    speeds = {"slow": (90, 11), "saturates": (10, 99), "quick": (40, 26), "busy": (45, 30)}
    timed = [TuningTrial(runtime=name, latency_ms=ms, images_per_second=rate) for name, (ms, rate) in speeds.items()]
    return [*timed, TuningTrial(runtime="absent", obstacle="this processor lacks it")]


def test_each_mode_gets_the_fastest_that_passes_and_no_slower_one_is_checked(candidates):
    checked = []
    winners = [choose(candidates, mode, lambda name: checked.append(name) or judged(name)).runtime for mode in TUNED]
    assert (winners, checked) == (["quick", "busy"], ["saturates", "quick", "busy"])
    assert [each.outcome for each in candidates] == [
        "slower",
        "failed the gate",
        "chosen for latency",
        "chosen for throughput",
        "not tried: this processor lacks it",
    ]


def test_one_that_fails_is_never_chosen(candidates):
    with pytest.raises(BenchFailed, match="no runtime"):
        choose(candidates[1:2], "latency", judged)


def test_a_classifier_passes_by_its_top_classes_or_by_its_logits():
    random, check = np.random.default_rng(0), RgbWeights().check
    clear = random.normal(size=(100, 1, 50)) + 12 * np.eye(50)[random.integers(50, size=(100, 1))]
    tied = np.tile([9.0, 9.0, *[0] * 48], (100, 1, 1))
    noise = random.normal(size=clear.shape)
    coarse, near_ties, wrong = check(clear + noise / 2, clear), check(tied + noise / 50, tied), check(noise, clear)
    assert coarse.passes and coarse.agreement == 1 and coarse.logit_error > 0.2
    assert near_ties.passes and near_ties.agreement < 0.7
    assert not wrong.passes and not check(np.full_like(tied, np.nan), tied).passes


def test_a_detector_passes_by_its_objects():
    scores, boxes = 0.9 * np.eye(4, len(CATEGORIES)), np.tile([0.1, 0.1, 0.3, 0.3], (4, 1))
    check, expected = DetrWeights().check, [[scores, boxes]]
    assert check([[scores[::-1], boxes + 0.01]], expected) == Check(images=1, agreement=1, passes=True)
    assert not check([[scores, boxes + 0.2]], expected).passes
    assert not check([[scores / 9, boxes]], expected).passes


def test_a_bundle_is_raced_against_the_weights_that_it_was_converted_from():
    names = ("dcformer-swin-t-fast", "dcformer-swin-t", "dcformer-swin-s", "dcformer-vit-b")
    assert [RgbWeights(provenance=PRESETS[n].provenance).name for n in names] == ["Swin", "Swin", "Swin-S", "ViT-B"]
    assert RgbWeights(provenance="dcformer-vit-b, trained on 9 images").name == "Swin"


def test_every_runtime_that_this_machine_has_takes_a_convolutional_network(tmp_path, monkeypatch):
    """The whole command is tested with a transformer."""
    monkeypatch.setenv("DCFORMER_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet", num_classes=10).state_dict(), tmp_path / "theirs.pt")
    files = [tmp_path / f"{seed}.jpg" for seed in range(4)]
    for seed, file in enumerate(files):
        file.write_bytes(jpeg(seed))
    weights = RgbWeights(str(tmp_path / "theirs.pt"), "test_resnet")
    choices, candidates = tune(weights, files[:2], files[2:], RacePlan(rounds=1, seconds=0), lambda *_: None)
    assert [each.obstacle for each in candidates] == [runtime.obstacle() for runtime in RUNTIMES.values()]
    assert [choice.mode for choice in choices] == list(TUNED)
    for choice in choices:
        (chosen,) = [each for each in candidates if choice.mode in each.chosen_for]
        assert chosen.runtime == choice.runtime.name and chosen.check.passes and chosen.check.images == 2


def report_of(candidates, runs_on):
    speeds = [Speed.of([Turn(0, 1, [9.0])], 1)]
    rows = [Row(name="tuned", role="rival", http=speeds, runs_on=runs_on), Row(name="ours", role="ours", http=speeds)]
    race = Race(workload="w", made_up=False, images=1, timed_images=1, rows=rows, front_end=[], skipped=[])
    return Report(machine="m", versions={}, plan=RacePlan(), notes=[], races=[race], candidates=candidates)


def shown(report):
    labels = chart(report).axes[0].get_yticklabels()
    return " ".join(markdown(tables.of_report(report)).split()), labels[0].get_text()


def test_the_report_names_the_choice_and_why_the_others_lost(candidates):
    choose(candidates, "latency", judged)
    text, label = shown(Report.model_validate_json(report_of(candidates, "quick").model_dump_json()))
    assert "| tuned | quick |" in text and "| saturates | failed the gate | 10.0 | 99.0 | 72.0% |" in text
    assert label == "tuned\nquick"
