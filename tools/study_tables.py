"""The study's tables, from its trained models. Scores are cached, so each ensembling row costs no forward pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from road_aar.data.datasets.base import Dataset
from road_aar.ensemble.averaging import average_weights
from road_aar.ensemble.cost import Costs
from road_aar.ensemble.fusion import weighted_mean
from road_aar.ensemble.members import fused_scores, member_scores, sources
from road_aar.ensemble.recipe import Recipe, load_recipe
from road_aar.ensemble.score_cache import Source, cached_scores
from road_aar.pipeline.fit import fit_recipe
from road_aar.scoring.bootstrap import interval, resampled_maps
from road_aar.scoring.scores import Scores
from road_aar.storage.files import read_json
from road_aar.storage.run_folder import RunFolder, model_file

BUDGETS = (1, 0.5)


@dataclass
class Row:
    title: str
    maps: np.ndarray  # (seeds, 1 + resamples)
    seconds: float | None  # of training
    operations: float  # to score a clip
    more: Sequence[float] = ()


@dataclass
class Trials:
    out: Path
    names: list[str]
    chosen_on: Dataset
    reported: Dataset
    recipe: Callable[[str, int], Recipe]

    @property
    def budgets(self) -> Sequence[float]:
        """Of the fits. They are left out if they would be scored on the clips that chose them."""
        return () if self.reported.root.samefile(self.chosen_on.root) else BUDGETS

    def folders(self, name: str) -> list[Path]:
        """Of each seed."""
        return [self.out / each for each in self.names if each.rpartition("-")[0] == name]

    def seconds(self, name: str) -> float:
        return np.median([read_json(folder.with_suffix(".json"))["seconds"] for folder in self.folders(name)])

    def maps(self, seeds: Sequence[Scores]) -> np.ndarray:
        return np.array(
            [resampled_maps(self.reported.labels("val", each.ids).of(each.classes), each.values) for each in seeds]
        )

    def scores(self, model: Path, occlusion: str | None = None) -> Scores:
        source = Source(model, model.parent / "scores")
        return cached_scores([source], self.reported, "val", "all", "auto", occlusion)[0]

    def operations(self, files: dict, windows: str = "all") -> float:
        return Costs(files, self.reported.clips("val"), windows).operations(files)

    def models(self, title: str, seeds: Sequence[Sequence[Path]], seconds: float | None = None) -> Row:
        """For each seed, the mean of some saved models."""
        fused = [weighted_mean([self.scores(path) for path in paths], [1] * len(paths)) for paths in seeds]
        return Row(
            title, self.maps(fused), seconds, self.operations({(str(path), 0): Source(path, path) for path in seeds[0]})
        )

    def single(self, name: str) -> Row:
        return self.models(name, [[model_file(folder)] for folder in self.folders(name)], self.seconds(name))

    def ensemble(
        self, title: str, name: str, change: Callable[[Recipe, Path], Recipe] = lambda recipe, _: recipe
    ) -> Row:
        fused, operations = [], []
        for seed, runs in enumerate(self.folders(name)):
            recipe = change(self.recipe(name, seed), runs)
            fused.append(fused_scores(recipe, member_scores(recipe, runs, self.reported, "val"), self.reported, "val"))
            operations.append(self.operations(sources(recipe, runs), recipe.windows))
        return Row(title, self.maps(fused), self.seconds(name) if title == name else None, np.mean(operations))


def table(title: str, rows: Sequence[Row], against: Sequence[int] | None = None, more: Sequence[str] = ()) -> str:
    """Each row is compared with the first, or with the one that `against` gives, on the seeds that both have."""
    lines = [
        [title, "mAP", "95% interval", "Seeds", "Difference", "95% interval", "Training, s", "GFLOP per clip", *more]
    ]
    lines.append(["---"] * len(lines[0]))
    for row, other in zip(rows, (rows[index] for index in against or [0] * len(rows)), strict=True):
        seeds = min(len(row.maps), len(other.maps))
        mean, gain = row.maps.mean(0), (row.maps[:seeds] - other.maps[:seeds]).mean(0)
        cells = [row.title, f"{mean[0]:.3f}", "{:.3f} to {:.3f}".format(*interval(mean))]
        cells.append(", ".join(f"{each:.3f}" for each in row.maps[:, 0]) if len(row.maps) > 1 else "one")
        cells += ["", ""] if row is other else [f"{gain[0]:+.3f}", "{:+.3f} to {:+.3f}".format(*interval(gain))]
        cells += [f"{row.seconds:.0f}" if row.seconds else "", f"{row.operations / 1e9:.1f}"]
        lines.append([*cells, *(f"{each:.3f}" for each in row.more), *[""] * (len(more) - len(row.more))])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def levels(trials: Trials) -> Iterator[Row]:
    """From one window of one model up to the whole of `demo`, and then its fitted forms."""
    first = trials.recipe("demo", 0).members[0]
    length = f"tiny/standard/{first.config.input.frames}"
    standard = {"tiny/merged": 0}
    one_length = standard | {"tiny/standard/*": 0, length: 1}
    one_epoch = one_length | {f"{length}/*": 0, f"{length}/{first.epochs[-1]}": 1}
    yield trials.ensemble(
        "one model, middle window", "demo", lambda r, _: replace(r, weights=one_epoch, windows="middle")
    )
    for title, weights in (("all windows", one_epoch), ("epochs", one_length), ("lengths", standard), ("branches", {})):
        yield trials.ensemble(f"+ {title}", "demo", lambda recipe, _, weights=weights: replace(recipe, weights=weights))
    for budget in trials.budgets:
        yield trials.ensemble(
            f"`fit --budget {budget}`", "demo", lambda _, runs, n=budget: load_recipe(str(runs / f"fitted-{n}.yaml"))
        )


def fit(trials: Trials) -> None:
    """This comes first, since a member's cache holds the val scores of one dataset at a time."""
    for seed, runs in enumerate(trials.folders("demo")):
        for budget in trials.budgets:
            if not (path := runs / f"fitted-{budget}.yaml").exists():
                fit_recipe(trials.recipe("demo", seed), runs, trials.chosen_on, "val", budget, "auto", path)


def one_pass(trials: Trials) -> Iterator[Row]:
    """Under a constant rate, as in the paper, epochs differ enough for fusing them to matter."""
    run = RunFolder(trials.folders("constant_rate")[0])
    epochs = run.kept_epochs()[-2:]
    if not run.average_file(epochs).exists():
        average_weights(run, epochs, trials.chosen_on, run.average_file(epochs))
    yield trials.models("the last epoch", [[run.model_file(epochs[-1])]])
    yield trials.models("two epochs' scores", [[run.model_file(epoch) for epoch in epochs]])
    yield trials.models("two epochs' weights", [[run.average_file(epochs)]])


def tables(trials: Trials, plan: dict) -> str:
    fit(trials)
    singles = {name: trials.single(name) for name in plan["singles"]}
    for name in singles.keys() & {"base", "no_cutout", "augment_always", "shapes"}:
        model = model_file(trials.folders(name)[0])
        occluded = [trials.scores(model, kind) for kind in ("shapes", "polygons", "cutout")]
        singles[name].more = trials.maps(occluded)[:, 0]
    rows = list(singles.values())
    if "resnet18" in singles:
        pair = [model_file(trials.folders(name)[0]) for name in ("base", "resnet18")]
        rows.append(trials.models("base fused with resnet18", [pair]))
    students = list(plan["students"])
    against = [students.index(entry.get("against", students[0])) for entry in plan["students"].values()]
    parts = [
        table("Recipe", [trials.ensemble(name, name) for name in plan["recipes"]]),
        table("Single model", rows, more=["Under shapes", "Under polygons", "Under Cutout"]),
        table("Ensembling", list(levels(trials)), [0, 0, 1, 2, 3, *[4] * len(trials.budgets)]),
        table("Constant rate", list(one_pass(trials))),
        table("One model", [*map(trials.single, students), trials.ensemble("the ensemble", "demo")], [*against, 0]),
    ]
    return "\n".join([*parts, "These are synthetic scenes.\n" if trials.reported.synthetic else ""])
