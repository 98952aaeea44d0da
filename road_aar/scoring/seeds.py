"""The mAP of a setting over several seeds, and a confidence interval for its difference from another setting."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from road_aar.data.datasets.base import Dataset
from road_aar.scoring.bootstrap import resampled_maps
from road_aar.scoring.metrics import evaluate, mean_of, truth_and_scores
from road_aar.scoring.scores import Scores


@dataclass
class SeedComparison:
    """Compares settings on one split. Each setting is given as its scores for each seed, in the order of the seeds."""

    dataset: Dataset
    split: str

    def summary(self, seeds: Sequence[Scores], baseline: Sequence[Scores] | None = None) -> dict[str, Any]:
        """Return one setting's row of a results table, from its scores for each seed.

        The row has the mAP's mean and standard deviation over the seeds, the mean mAP by agent, and the difference
        from `baseline` with its 95% interval. The difference uses the classes and the seeds that both settings have.
        It is None without a baseline, or if no shared class has a positive.
        """
        results = [evaluate(scores, self.dataset, self.split) for scores in seeds]
        first, maps = results[0], [result["mAP"] for result in results]
        difference, low, high = self._difference(seeds, baseline) if baseline else (None, None, None)
        return {
            "mAP": mean_of(maps),
            "mAP_std": float(np.std(maps, ddof=1)) if len(maps) > 1 else None,
            "difference": difference,
            "difference_low": low,
            "difference_high": high,
            **{key: mean_of([result[key] for result in results]) for key in first if key.startswith("mAP@")},
            "seeds": len(seeds),
            "mAP_by_seed": " ".join(f"{value:.4f}" for value in maps),
            "classes": len(first["AP"]) - len(first["classes_without_positives"]),
            "classes_without_positives": len(first["classes_without_positives"]),
            **{key: first[key] for key in ("split", "clips", "synthetic")},
            "held_out": all(result["held_out"] for result in results),
        }

    def _difference(self, seeds: Sequence[Scores], baseline: Sequence[Scores]) -> Sequence[float | None]:
        """Return the mean difference in mAP from `baseline`, paired by seed, and the two ends of its 95% interval.

        Only the shared classes count. All three values are None if none of those has a positive.
        """
        classes = [name for name in seeds[0].classes if name in baseline[0].classes]
        if not truth_and_scores(seeds[0], classes, self.dataset, self.split)[0].any():
            return None, None, None
        pairs = [
            [resampled_maps(*truth_and_scores(scores, classes, self.dataset, self.split)) for scores in pair]
            for pair in zip(seeds, baseline, strict=False)
        ]
        differences = np.array([ours - theirs for ours, theirs in pairs])
        mean, margin = float(differences[:, 0].mean()), margin_of_error(differences)
        return mean, max(-1.0, mean - margin), min(1.0, mean + margin)


def margin_of_error(resampled: np.ndarray) -> float:
    """Return the half-width of the 95% confidence interval of a mean over seeds.

    `resampled` is (seeds, 1 + resamples): for each seed, a result of `resampled_maps` or a difference of two. The
    variance from sampling the clips is added to the variance between seeds. A few seeds estimate the latter badly,
    so the interval uses Student's t with Welch-Satterthwaite degrees of freedom. With one seed, only the clips'
    variance counts.
    """
    from scipy.stats import t

    seeds = len(resampled)
    clip_variance = np.nanvar(resampled[:, 1:].mean(0))
    seed_variance = resampled[:, 0].var(ddof=1) / seeds if seeds > 1 else 0.0
    degrees_of_freedom = (seeds - 1) * (1 + clip_variance / seed_variance) ** 2 if seed_variance > 1e-18 else np.inf
    return float(t.ppf(0.975, degrees_of_freedom) * np.sqrt(clip_variance + seed_variance))
