"""The tables of `tools.ablations`, from its trained models. All scores are on the val split."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from road_aar.ensemble.cost import Costs
from road_aar.ensemble.members import fused_scores, member_scores, model_files
from road_aar.ensemble.score_cache import ScoredModel, cached_scores
from road_aar.scoring.metrics import evaluate
from road_aar.scoring.scores import Scores
from road_aar.scoring.seeds import SeedComparison
from road_aar.scoring.tables import as_markdown, table_notes
from road_aar.storage.model_locations import resolve_model_file

if TYPE_CHECKING:
    from tools.ablations import Ablations


@dataclass
class Row:
    title: str
    scores_by_seed: list[Scores]
    operations: float  # to score one clip
    more_columns: dict[str, str] = field(default_factory=dict)


class AblationTables:
    def __init__(self, study: Ablations) -> None:
        self.study, self.dataset = study, study.dataset

    def markdown(self) -> str:
        levels = self._ensemble_levels()
        students = [
            self._model_row(name, [resolve_model_file(self.study.folder(name, seed)) for seed in self.study.seeds])
            for name in ("labels_only", "distilled")
        ]
        return "\n".join(
            [
                self._table("Single models", self._single_models()),
                self._table("Ensembling", levels, against_previous=True),
                self._table("Distillation", [*students, replace(levels[-1], title="the ensemble")]),
            ]
        )

    def _single_models(self) -> list[Row]:
        sweep, rows = self.study.sweep(list(self.study.plan["single_models"])), []
        for setting, jobs in zip(sweep.settings, sweep.jobs_by_setting, strict=True):
            models = [job.last_model for job in jobs]
            rows.append(self._model_row(setting.name, models))
            if setting.name in self.study.plan["scored_under_shapes"]:
                maps = [evaluate(each, self.dataset, "val")["mAP"] for each in self._scores(models, "shapes")]
                rows[-1].more_columns["Under shapes"] = f"{np.mean(maps):.3f}"
        return rows

    def _ensemble_levels(self) -> list[Row]:
        """Return a row for each step from one window of one model up to the whole ensemble."""
        longer = max(member.config.input.frames for member in self.study.recipe(0).members)
        one_length = {f"net/*/{longer}": 0}
        one_model = one_length | {"net/merged": 0}
        return [
            self._ensemble_row("one model, middle window", weights=one_model, windows="middle"),
            self._ensemble_row("+ all windows", weights=one_model),
            self._ensemble_row("+ branches", weights=one_length),
            self._ensemble_row("+ a second length"),
        ]

    def _ensemble_row(self, title: str, **changes: object) -> Row:
        scores = []
        for seed in self.study.seeds:
            recipe, runs = replace(self.study.recipe(seed), **changes), self.study.folder("ensemble", seed)
            scores.append(fused_scores(recipe, member_scores(recipe, runs, self.dataset, "val"), self.dataset, "val"))
        return Row(title, scores, self._operations(model_files(recipe, runs), recipe.windows))

    def _model_row(self, title: str, models_by_seed: Sequence[Path]) -> Row:
        first = models_by_seed[0]
        return Row(
            title, self._scores(models_by_seed), self._operations({(title, 0): ScoredModel(first, first)}, "all")
        )

    def _scores(self, models: Sequence[Path], occlusion: str | None = None) -> list[Scores]:
        files = [ScoredModel(model, model.parent / "scores") for model in models]
        return cached_scores(files, self.dataset, "val", "all", "auto", occlusion)

    def _operations(self, files: dict, windows: str) -> float:
        return Costs(files, self.dataset.clips("val"), windows).operations(files)

    def _table(self, title: str, rows: Sequence[Row], *, against_previous: bool = False) -> str:
        """Format rows as a Markdown section, comparing each with the first or, if asked, with the one above it."""
        comparison, lines = SeedComparison(self.dataset, "val"), []
        for index, row in enumerate(rows):
            reference = rows[index - 1 if against_previous else 0].scores_by_seed if index else None
            summary = comparison.summary(row.scores_by_seed, reference)
            cost = {"GFLOP per clip": f"{row.operations / 1e9:.1f}"}
            lines.append({"setting": row.title, **summary, **cost, **row.more_columns})
        columns = ["GFLOP per clip", *dict.fromkeys(name for row in rows for name in row.more_columns)]
        return "\n".join([f"## {title}\n", as_markdown(lines, columns), *table_notes(lines), ""])
