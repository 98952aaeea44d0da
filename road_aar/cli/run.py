"""The `road-aar run` command."""

from argparse import Namespace
from typing import Any

from road_aar.cli import options
from road_aar.cli.messages import command, duration, folds_summary, metrics_summary, say, table
from road_aar.data.datasets.base import Dataset
from road_aar.ensemble.members import choose_jobs, training_jobs
from road_aar.ensemble.recipe import Recipe
from road_aar.errors import listing
from road_aar.pipeline import run as pipeline
from road_aar.pipeline.forward_passes import SCORED_SPLITS, forward_passes
from road_aar.runtime import distributed
from road_aar.runtime.progress import progress
from road_aar.scoring.evaluation import over_folds
from road_aar.storage import outputs
from road_aar.storage.files import write_json
from road_aar.training.video.jobs import Job
from road_aar.training.video.labelled_clips import LabelledClips
from road_aar.training.video.train import group_jobs


def add_command(commands: options.Commands) -> None:
    """Add the `run` command and its arguments to the command-line parser."""
    parser = options.add_recipe(options.add_command(commands, "run", run, resumes=True))
    options.add_out(
        parser, "DIR", "the folder to write runs/, scores/, metrics.json, report.html, fused.yaml and submission.zip to"
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="check the data and the recipe, list the remaining work and estimate its time and memory, without "
        "training the models",
    )
    parser.add_argument(
        "--member",
        action="append",
        metavar="M",
        help="train only this member, and skip the later steps. Give its name, a pattern such as 'x3d-*-16', or "
        "its number in the table of --dry-run. May be repeated",
    )


def run(arguments: Namespace) -> None:
    """Run a recipe end to end: check the data, train, fuse, evaluate and write the submission. Skips finished work."""
    if not (folds := options.arguments_by_fold(arguments)):
        _run_on_one_dataset(arguments)
        return
    results, path = {}, arguments.out / "metrics.json"
    if path.exists():
        outputs.require_replaceable(path, outputs.METRICS)
        if not (arguments.dry_run or arguments.member):
            # The stored mean over the folds would be out of date as soon as one fold changes.
            distributed.on_main(path.unlink)
    for fold, fold_arguments in folds.items():
        say(f"Fold {fold}")
        fold_arguments.out = arguments.out / fold
        if metrics := _run_on_one_dataset(fold_arguments):
            results[fold] = metrics
    if results:
        mean = over_folds(results)
        distributed.on_main(lambda: write_json(path, mean))
        say("", folds_summary(mean), f"Wrote {path}")


def _run_on_one_dataset(arguments: Namespace) -> dict[str, Any] | None:
    """Carry out `road-aar run` on one dataset or OATS fold, and return the ensemble's metrics.

    Return None with `--dry-run` or `--member`, which stop before the evaluation.
    """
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
    """Train and evaluate a recipe in `arguments.out`, write its report, print a summary and return the metrics."""
    from road_aar.report.page import write_report

    out, split = arguments.out, dataset.scoring_split
    metrics = pipeline.run(recipe, dataset, out, arguments.precision)
    report = out / "report.html"
    distributed.on_main(lambda: write_report([out], dataset, split, report))
    wrote = [path for path in (out / "submission.zip", report) if path.exists()]
    clip = dataset.clips(split)[0]
    say(
        _member_comparison(metrics),
        metrics_summary(metrics),
        f"Wrote {listing(wrote)}, and in that folder metrics.json, scores/ and runs/.",
        f"Next: {command('recognize', out, 'VIDEO' if dataset.stretches_frames else clip.path)}",
    )
    return metrics


def _member_comparison(metrics: dict[str, Any]) -> str:
    """Format a table of each member's mAP beside the standard model's and the ensemble's on the same classes.

    Each member is shown at its last fused epoch. Below the table come the best single model (on val only) and the
    ensemble's overall mAP.
    """
    last_epoch_rows = {row["member"]: row for row in metrics["members"]}.values()
    keys = ["member", "epoch", "classes", "mAP", "standard_mAP", "ensemble_mAP"]
    header = [f"{metrics['split']} mAP on own classes", "epoch", "classes", "model", "standard", "ensemble"]
    lines = ["", table([header, *([row[key] for key in keys] for row in last_epoch_rows)]), ""]
    all_class_rows = [row for row in metrics["members"] if row["classes"] == len(metrics["AP"])]
    if all_class_rows and metrics["split"] == "val":  # A model must never be picked by its test score.
        best = max(all_class_rows, key=lambda row: row["mAP"])
        lines.append(f"Best single model: {best['mAP']:.3f} ({best['member']}, epoch {best['epoch']})")
    return "\n".join([*lines, f"Ensemble:          {metrics['mAP']:.3f} ({len(metrics['members'])} models)", ""])


def _dry_run(recipe: Recipe, dataset: Dataset, arguments: Namespace) -> None:
    """Check the data and the recipe, and print each member's state, the forward passes left and a cost estimate."""
    runs = arguments.out / "runs"
    jobs = training_jobs(recipe, runs)
    pipeline.check_data_and_jobs(jobs, dataset, pipeline.splits_of(dataset))
    rows: list[list[object]] = [["model", "number", "classes", "input", "epochs", "fused epochs", "state"]]
    for number, job in enumerate(jobs):
        state = "trained" if job.finished else "to resume" if job.run.state_files() else "to train"
        shape, fused = "x".join(map(str, job.config.input.shape)), ",".join(map(str, job.keep))
        rows.append([job.name, number, len(job.config.classes), shape, job.config.train.epochs, fused, state])
    say(table(rows), f"{sum(not job.finished for job in jobs)} of {len(jobs)} models to train.", "")
    for split in filter(dataset.has_split, SCORED_SPLITS):
        passes = forward_passes(recipe, runs, dataset, split, arguments.precision)
        say(f"{split}: {passes.left:,} of {passes.total:,} forward passes to make, over {passes.clips} clips.")
    if groups := [group for group in group_jobs(jobs) if not all(job.finished for job in group)]:
        _print_cost_estimate(groups, recipe, dataset, arguments.precision)
    say("Next: the same command without --dry-run.")


def _print_cost_estimate(groups: list[list[Job]], recipe: Recipe, dataset: Dataset, precision: str) -> None:
    """Time a few steps of each group of jobs that train together, and print its estimated time, memory and cache."""
    from road_aar.pipeline.estimate import estimate
    from road_aar.runtime import devices

    rows: list[list[object]] = [["trained together", "training", "scoring", "GB per process", "GB of cached features"]]
    total = peak_gigabytes = 0.0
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
            peak_gigabytes = max(peak_gigabytes, cost.gigabytes)
            bar.update()
    say("", table(rows), f"About {duration(total)} on this hardware, by a few measured steps.")
    if peak_gigabytes > (available := devices.memory_bytes(devices.device()) / 1e9):
        say(
            f"That needs {peak_gigabytes:.0f} GB, and this device has {available:.0f} GB. Split each batch with "
            "train.accumulate, lower the input's size, or use more GPUs."
        )
