import numpy as np
import pytest

from dcformer.bench.evaluation.quality import Accuracy, Agreement, TopClasses, calibration_error, full_model_share
from dcformer.bench.race.report import Race, Row
from dcformer.bench.race.turns import Speed, Turn, call, passes


def test_calibration_error_does_not_let_bins_cancel():
    scores = np.array([1.0, 1.0, 0.3, 0.3])
    assert calibration_error(scores, np.array([True, False, True, True])) == pytest.approx((0.5 + 0.7) / 2)
    assert calibration_error(np.full(4, 0.75), np.array([True, True, True, False])) == 0


def test_accuracy_and_agreement():
    answers = [
        TopClasses((1, 2, 3, 4, 5), 0.9, 1),
        TopClasses((2, 1, 3, 4, 9), 0.5, 2),
        TopClasses((5, 6, 7, 8, 9), 0.2, 1),
    ]
    accuracy = Accuracy.of(answers, [1, 9, 0])
    assert (accuracy.top1, accuracy.top5) == (1 / 3, 2 / 3)
    assert accuracy.calibration_error == pytest.approx((0.1 + 0.5 + 0.2) / 3)
    agreement = Agreement.of(answers, [answers[0]] * 3)
    assert (agreement.same_top_class, agreement.top5_overlap) == pytest.approx((1 / 3, (5 + 4 + 1) / 15))
    assert full_model_share(answers) == 1 / 3


def test_a_round_of_easy_images_counts_no_more_for_being_repeated():
    easy, hard = Turn(0, 1, [10.0] * 100), Turn(0, 1, [100.0] * 10)
    speed = Speed.of([easy, hard, hard], 1)
    assert (speed.requests, speed.p50_ms, speed.p99_ms) == (120, 100, 100)
    assert (speed.mean_ms, speed.images_per_second) == pytest.approx((70, 1000 / 70))


def test_turns_side_by_side_are_timed_from_first_start_to_last_end():
    assert Turn.joined([Turn(0, 3, [1.0] * 6), Turn(1, 4, [1.0] * 2)]).rate == 2


def test_a_turn_is_whole_passes_and_keeps_every_client_busy():
    images = [b"a", b"b", b"c"]
    assert list(passes(images, 1, 0)) == images
    assert list(passes(images, 4, 0)) == images * 3
    seen = []
    assert len(call(seen.append, images, 4, 0).latencies) == 9
    assert sorted(seen) == sorted(images * 3)


def test_ratios_above_one_favour_us_and_compare_like_with_like():
    def speeds(ms, rate):
        return [Speed.of([Turn(0, 1, [ms])], 1), Speed.of([Turn(0, 1, [99.0] * rate)], 8)]

    rows = [
        Row(name="served", role="reference", http=speeds(30, 10), in_process=speeds(1, 1)),
        Row(name="library", role="rival", in_process=speeds(4, 160)),
        Row(name="lead", role="ours", http=speeds(10, 40), in_process=speeds(8, 80)),
        Row(name="other", role="ours", http=speeds(1, 1)),
    ]
    race = Race(workload="w", made_up=False, images=1, timed_images=1, rows=rows, front_end=[], skipped=[])
    assert [(r.against, r.mean_latency, r.throughput) for r in race.ratios] == [("served", 3, 4), ("library", 0.5, 0.5)]
