import numpy as np
import pytest

from dcformer.export.classifier.exit_rule import Samples, fit_exit_rule
from dcformer.export.gate import MAX_TOO_SURE, Verdict, score_gaps
from dcformer.runtime.bundle.early_exit import MIN_CORRECTED_SCORE, early_exit, lowered
from dcformer.runtime.tasks.classify import softmax


def samples(count, classes, noise, seed):
    """One class stands out by a random amount, and the draft's logits are the full model's with noise."""
    random = np.random.default_rng(seed)
    full = random.normal(size=(count, classes))
    full[:, 0] += random.uniform(0, 8 + np.log(classes), count)
    draft = full + random.normal(0, noise, full.shape)
    return Samples(draft.astype(np.float32), full.astype(np.float32), np.arange(count))


@pytest.mark.parametrize("classes", [2, 10, 300])
@pytest.mark.parametrize("count", [150, 1500])
def test_a_fitted_rule_passes_the_gate_on_other_samples_where_a_threshold_fails(classes, count):
    rule, other = fit_exit_rule(samples(count, classes, 1.7, 0)), samples(4000, classes, 1.7, 1)

    def served(rule):
        stands, corrected = early_exit(other.draft, MIN_CORRECTED_SCORE, rule)
        return stands.mean(), Verdict.of(np.where(stands[:, None], corrected, other.full), other.full, np.array([-1]))

    share, verdict = served(rule)
    assert verdict.passes and share > 0.1
    plain = served(None)[1]
    assert plain.too_sure > MAX_TOO_SURE and not plain.passes


def test_few_samples_with_no_mistake_still_leave_the_least_sure_to_the_full_model():
    perfect = samples(60, 2, 0, 0)
    assert 40 <= early_exit(perfect.draft, MIN_CORRECTED_SCORE, fit_exit_rule(perfect))[0].sum() <= 52


def test_a_draft_that_is_never_sure_or_always_wrong_never_stands():
    unsure = Samples(np.zeros((50, 5), np.float32), np.zeros((50, 5), np.float32), np.arange(50))
    right = samples(200, 5, 0, 0)
    for each in unsure, Samples(right.draft, np.roll(right.full, 1, 1), right.files):
        assert early_exit(each.draft, MIN_CORRECTED_SCORE, fit_exit_rule(each))[0].mean() <= 0.01


def test_a_lowered_score_leaves_the_other_classes_in_proportion():
    logits = np.log(np.array([0.1, 0.85, 0.05], np.float32))
    assert softmax(lowered(logits, np.array(0.15))) == pytest.approx([0.2, 0.7, 0.1], abs=1e-6)
    assert score_gaps(logits[None], lowered(logits, np.array(0.15))[None]) == pytest.approx([0.15], abs=1e-6)
