"""`road-aar run`."""

from argparse import Namespace
from typing import Any

from road_aar.cli import options
from road_aar.cli.messages import command, duration, folds_summary, metrics_summary, say, table
from road_aar.data.datasets.base import Dataset
from road_aar.ensemble.members import choose_jobs, training_jobs
from road_aar.ensemble.recipe import Recipe
from road_aar.errors import listing
from road_aar.pipeline import run as pipeline
from road_aar.pipeline.plan import SCORED_SPLITS, forward_passes
from road_aar.runtime import distributed
from road_aar.runtime.progress import progress
from road_aar.scoring.evaluation import over_folds
from road_aar.storage import outputs
from road_aar.storage.files import write_json
from road_aar.training.video.jobs import Job, LabelledClips
from road_aar.training.video.train import in_groups


def add_command(commands: options.Commands) -> None:
    parser = options.add_recipe(options.add_command(commands, "run", run, resumes=True))
    options.add_out(parser, "DIR", "gets runs/, scores/, metrics.json and submission.zip")
    parser.add_argument("--dry-run", action="store_true", help="check everything and list the work, but do none")
    parser.add_argument(
        "--member",
        action="append",
        metavar="M",
        help="only train this member: its number in --dry-run, its name, or a pattern. May be repeated",
    )


def run(arguments: Namespace) -> None:
    """check, train, ensemble, evaluate and submit; skips what is done"""
    if not (folds := options.for_each_fold(arguments)):
        _run_one(arguments)
        return
    results, path = {}, arguments.out / "metrics.json"
    if path.exists():
        outputs.require_replaceable(path, outputs.METRICS)
        if not (arguments.dry_run or arguments.member):
            distributed.on_main(path.unlink)  # it would outlive the first fold that changes
    for fold, of_fold in folds.items():
        say(f"Fold {fold}")
        of_fold.out = arguments.out / fold
        if metrics := _run_one(of_fold):
            results[fold] = metrics
    if results:
        mean = over_folds(results)
        distributed.on_main(lambda: write_json(path, mean))
        say("", folds_summary(mean), f"Wrote {path}")


def _run_one(arguments: Namespace) -> dict[str, Any] | None:
    """Gives the metrics, if the run goes as far as those."""
    recipe, dataset = options.recipe_and_dataset(arguments)
    if arguments.dry_run:
        _dry_run(recipe, dataset, arguments)
    elif arguments.member:
        jobs = choose_jobs(training_jobs(recipe, arguments.out / "runs"), arguments.member)
        pipeline.train_members(jobs, dataset, arguments.precision)
        say(
            *(f"Wrote {job.run.path}" for job in jobs), "Next, once all are trained: the same command without --member."
        )
    else:
        return run_recipe(recipe, dataset, arguments)
    return None


def run_recipe(recipe: Recipe, dataset: Dataset, arguments: Namespace) -> dict[str, Any]:
    from road_aar.report.page import write_report

    out, split = arguments.out, dataset.scoring_split
    metrics = pipeline.run(recipe, dataset, out, arguments.precision)
    report = out / "report.html"
    distributed.on_main(lambda: write_report([out], dataset, split, report))
    wrote = [path for path in (out / "submission.zip", report) if path.exists()]
    clip = dataset.clips(split)[0]
    say(
        _comparison(metrics),
        metrics_summary(metrics),
        f"Wrote {listing(wrote)}, and in that folder metrics.json, scores/ and runs/.",
        f"Next: {command('recognize', out, 'VIDEO' if dataset.stretches_frames else clip.path)}",
    )
    return metrics


def _comparison(metrics: dict[str, Any]) -> str:
    last = {row["member"]: row for row in metrics["members"]}.values()
    keys = ["member", "epoch", "classes", "mAP", "standard_mAP", "ensemble_mAP"]
    header = [f"{metrics['split']} mAP on own classes", "epoch", "classes", "model", "standard", "ensemble"]
    lines = ["", table([header, *([row[key] for key in keys] for row in last)]), ""]
    whole = [row for row in metrics["members"] if row["classes"] == len(metrics["AP"])]
    if whole and metrics["split"] == "val":  # no model is picked by its test score
        best = max(whole, key=lambda row: row["mAP"])
        lines.append(f"Best single model: {best['mAP']:.3f} ({best['member']}, epoch {best['epoch']})")
    return "\n".join([*lines, f"Ensemble:          {metrics['mAP']:.3f} ({len(metrics['members'])} models)", ""])


def _dry_run(recipe: Recipe, dataset: Dataset, arguments: Namespace) -> None:
    runs = arguments.out / "runs"
    jobs = training_jobs(recipe, runs)
    pipeline.prepare(jobs, dataset, pipeline.splits_of(dataset))
    rows: list[list[object]] = [["model", "number", "classes", "input", "epochs", "fused epochs", "state"]]
    for number, job in enumerate(jobs):
        state = "trained" if job.finished else "to resume" if job.run.state_files() else "to train"
        shape, fused = "x".join(map(str, job.config.input.shape)), ",".join(map(str, job.keep))
        rows.append([job.name, number, len(job.config.classes), shape, job.config.train.epochs, fused, state])
    say(table(rows), f"{sum(not job.finished for job in jobs)} of {len(jobs)} models to train.", "")
    for split in filter(dataset.has_split, SCORED_SPLITS):
        passes = forward_passes(recipe, runs, dataset, split, arguments.precision)
        say(f"{split}: {passes.left:,} of {passes.total:,} forward passes to make, over {passes.clips} clips.")
    if groups := [group for group in in_groups(jobs) if not all(job.finished for job in group)]:
        _estimate(groups, recipe, dataset, arguments.precision)
    say("Next: the same command without --dry-run.")


def _estimate(groups: list[list[Job]], recipe: Recipe, dataset: Dataset, precision: str) -> None:
    from road_aar.pipeline.estimate import estimate

    rows: list[list[object]] = [["trained together", "training", "scoring", "GB per process", "GB of cached features"]]
    total = 0.0
    with progress("timing a few steps", len(groups), "group") as bar:
        for group in groups:
            training = LabelledClips.of(dataset, group[0].config.train.splits)
            cost = estimate(group, training, dataset, recipe, precision)
            times = duration(cost.train_seconds), duration(cost.score_seconds)
            rows.append(
                [
                    listing((job.name for job in group), 1),
                    *times,
                    f"{cost.gigabytes:.1f}",
                    f"{cost.cache_gigabytes:.1f}",
                ]
            )
            total += cost.train_seconds + cost.score_seconds
            bar.update()
    say("", table(rows), f"About {duration(total)} on this hardware, by a few measured steps.")
