"""When a draft's answer stands, so that the full model need not run."""

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

MIN_CORRECTED_SCORE = 0.5  # the `confidence` that goes with a rule, so that a lowered class is still the best
RIVALS = 9  # the classes after the best that could take its place
DISTANT = 19  # the rank, from 0, of a class that could not
_SMALLEST = 1e-12


def _ranked(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The logits less the best, falling, and their softmax."""
    falling = np.sort(logits.astype(np.float64))[..., ::-1]
    falling = falling - falling[..., :1]
    powers = np.exp(falling)
    return falling, powers / powers.sum(-1, keepdims=True)


def best_score(logits: np.ndarray) -> np.ndarray:
    return 1 / np.exp(logits - logits.max(-1, keepdims=True)).sum(-1)


def risk_features(logits: np.ndarray) -> np.ndarray:
    """[..., 5]: the log odds of the best class, the rivals' log score, the logits' spread, a distant gap, and 1."""
    falling, scores = _ranked(logits)
    rest, rivals = (np.log(scores[..., 1:end].sum(-1) + _SMALLEST) for end in (None, RIVALS + 1))
    gap = -falling[..., min(DISTANT, falling.shape[-1] - 1)]
    return np.stack([np.log(scores[..., 0]) - rest, rivals, falling.std(-1), gap, np.ones_like(gap)], -1)


def lowered(logits: np.ndarray, by: np.ndarray) -> np.ndarray:
    """Logits whose best score is that much lower. The other classes share the difference, and keep their order."""
    score = best_score(logits.astype(np.float64)).clip(max=1 - _SMALLEST)
    wanted = np.maximum(score - by, _SMALLEST)
    shift = np.log(wanted / (1 - wanted)) - np.log(score / (1 - score))
    is_best = np.arange(logits.shape[-1]) == logits.argmax(-1, keepdims=True)
    return (logits + is_best * shift[..., None]).astype(logits.dtype)


class ExitRule(BaseModel):
    """A logistic regression on a draft's logits. It gives the risk that the full model would name another class, or
    give this one a much lower score."""

    model_config = ConfigDict(frozen=True)

    weights: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]  # of `risk_features`
    max_risk: float = Field(ge=0, le=0.5)

    def risk(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -(risk_features(logits) * self.weights).sum(-1)))


def early_exit(logits: np.ndarray, confidence: float, rule: ExitRule | None) -> tuple[np.ndarray, np.ndarray]:
    """Whether each of a draft's answers stands, and the logits to give if it does.

    A draft's mistakes that stand are its sure ones, so a rule lowers the best score by the risk. What is left must
    still reach `confidence`.
    """
    if rule is None:
        return best_score(logits) >= confidence, logits
    risk = rule.risk(logits)
    return (risk <= rule.max_risk) & (best_score(logits) - risk >= confidence), lowered(logits, risk)
