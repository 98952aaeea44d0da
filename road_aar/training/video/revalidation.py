"""Recomputes a run's thresholds and val metrics when the val clips or their labels have changed."""

import logging
from contextlib import ExitStack
from typing import Any

from road_aar.models.card import read_card
from road_aar.runtime import distributed
from road_aar.storage.files import write_json
from road_aar.storage.fingerprints import fingerprint
from road_aar.storage.run_folder import best_epoch
from road_aar.training.run_record import read_run_record
from road_aar.training.video.jobs import Job
from road_aar.training.video.labelled_clips import LabelledClips

log = logging.getLogger(__name__)


def keep_validation_current(job: Job, val: LabelledClips | None, precision: str) -> None:
    """Record a fingerprint of the val split in the run folder, and validate the run again if the split has changed."""

    def recorded_and_current() -> tuple[str | None, str]:
        """Return the val split's fingerprint as the run folder recorded it, or None, and as it is now."""
        parts = (val.label_fingerprints(), val.frame_fingerprints(job.config.input.read_size)) if val else ()
        return read_run_record(job.run).get("validated_on"), fingerprint([list(part.values()) for part in parts])

    recorded, current = distributed.on_main(recorded_and_current)
    # Without a val split, the old results stay. Format 1 did not record its split, so the current one is assumed.
    if recorded == current or (recorded and not val):
        return
    if val and recorded and job.run.has_saved_progress:
        log.info("The val clips or their labels changed, so %s is validated again.", job.name)
        with ExitStack() as lock:
            if distributed.on_main(lambda: job.finished):  # the caller holds the lock of an unfinished run
                distributed.on_main(lambda: lock.enter_context(job.run.locked()))
            _validate_again(job, val, precision)
    distributed.on_main(lambda: write_json(job.run.record_file, read_run_record(job.run) | {"validated_on": current}))


def _validate_again(job: Job, val: LabelledClips, precision: str) -> None:
    """Score the run's saved models on `val`, and rewrite their thresholds, the run's metrics and its best model.

    Epochs whose models were not kept lose their val metrics. A recipe's weight-averaged models are deleted, and are
    made again when they are needed.
    """
    from road_aar.models.saved import load_model, save_model
    from road_aar.training import tensorboard
    from road_aar.training.state import read_state, write_state
    from road_aar.training.video.validation import validated

    run, paths = job.run, {epoch: job.run.model_file(epoch) for epoch in job.run.kept_epochs()}
    if run.best_file.exists():
        paths.setdefault(read_card(run.best_file).epoch, run.best_file)
    results = dict(
        zip(paths, validated(list(map(load_model, paths.values())), val, precision) if paths else [], strict=True)
    )
    state = read_state(run) if run.state_files() else None

    def with_new_val_metrics(history: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return a copy of `history` without its old val metrics, and with new ones for the epochs that were scored."""
        rows = [{key: value for key, value in row.items() if not key.startswith("val_")} for row in history]
        for row in (row for row in rows if row["epoch"] in results):
            held_out = not val.was_seen_by(read_card(paths[row["epoch"]]).lineage, "val")
            row |= results[row["epoch"]].metrics | {"val_held_out": held_out}
        return rows

    def write() -> None:
        """Write the new thresholds and metrics into the run's files, and delete the files that they make outdated."""
        for epoch, path in paths.items():
            save_model(load_model(path), path, read_card(path).lineage, epoch, results[epoch].thresholds)
        run.write_metrics(with_new_val_metrics(run.history()))
        if job.keeps_best and (best := best_epoch(run.history())):
            lineage = val.having_chosen(read_card(paths[best]).lineage)
            save_model(load_model(paths[best]), run.best_file, lineage, best, results[best].thresholds)
        for row in run.history():
            tensorboard.write_epoch(run.path / "tensorboard", row)
        if state:
            write_state(run, state | {"history": with_new_val_metrics(state["history"])})
        for path in (run.earlier_state_file, *run.recipe_averages()):
            path.unlink(missing_ok=True)

    distributed.on_main(write)
