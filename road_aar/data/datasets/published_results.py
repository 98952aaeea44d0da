"""The results that papers report on the public datasets."""

from typing import NamedTuple

ACTION_SLOT_PAPER = "Kung et al., CVPR 2024, arXiv 2311.17948"
FIRST_PLACE_PAPER = "First place of ROAD++ 2024, arXiv 2410.23092"
_KEYS = ("mAP", "mAP@C", "mAP@K", "mAP@P", "mAP@C+", "mAP@K+", "mAP@P+")


class PublishedResult(NamedTuple):
    """One method's metrics as a paper reports them, with the citation."""

    method: str
    metrics: dict[str, float]  # with the same keys as the metrics of `evaluate`
    source: str


class PublishedResults(NamedTuple):
    """The published results on one split, with a note on how comparable they are."""

    results: list[PublishedResult]
    note: str  # how they were obtained, where that limits the comparison


def _result(method: str, source: str, *values: float) -> PublishedResult:
    """Build a `PublishedResult` from metric values in the order of `_KEYS`. Trailing ones may be left out."""
    return PublishedResult(method, dict(zip(_KEYS, values, strict=False)), source)


TACO_TEST = PublishedResults(
    [
        _result("First-place ensemble", FIRST_PLACE_PAPER, 0.69, 0.70, 0.60, 0.63, 0.80, 0.74, 0.62),
        _result("Action-slot", ACTION_SLOT_PAPER, 0.544, 0.48, 0.41, 0.49, 0.70, 0.62, 0.53),
        _result("CSN", ACTION_SLOT_PAPER, 0.440),
        _result("X3D, pooled", ACTION_SLOT_PAPER, 0.383),
    ],
    "The published models trained on train and val, and were scored before the 2026 labels were released.",
)
TACO_VAL = PublishedResults([], "The papers report TACO's test split only. `--split test --labels 2026` scores that.")


def on_oats(fold: str | None) -> PublishedResults:
    """Return the published results on one OATS fold, or on the mean of the three folds if `fold` is None.

    Only Action-slot has a figure for each fold. The other methods always show their mean.
    """
    action_slot = {"s1": 0.481, "s2": 0.477, "s3": 0.488, None: 0.482}[fold]
    others = {"CSN": 0.448, "X3D, pooled": 0.314}
    suffix = ", mean of the folds" if fold else ""
    return PublishedResults(
        [
            _result("Action-slot", ACTION_SLOT_PAPER, action_slot),
            *(_result(method + suffix, ACTION_SLOT_PAPER, value) for method, value in others.items()),
        ],
        "The published code chooses its epoch on the test fold, so these figures are optimistic.",
    )
