"""Runs video training jobs: groups those that can train together, loads their clips and claims their folders."""

import logging
from collections.abc import Sequence
from functools import partial

from road_aar.data.datasets.base import Dataset
from road_aar.errors import UserError
from road_aar.runtime import distributed
from road_aar.training.job import claim_unfinished
from road_aar.training.video.jobs import Job
from road_aar.training.video.labelled_clips import LabelledClips, validation_clips
from road_aar.training.video.revalidation import keep_validation_current

log = logging.getLogger(__name__)


def group_jobs(jobs: Sequence[Job]) -> list[list[Job]]:
    """Return `jobs` in groups that can train together, because they have the same backbone and the same batches.

    Groups of jobs that start from another job's result come last.
    """
    groups: dict[tuple[bool, str, str], list[Job]] = {}
    for job in jobs:
        has_parent = job.parent_among(jobs) is not None
        groups.setdefault((has_parent, job.config.model.backbone, job.stream_key()), []).append(job)
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def train(jobs: Sequence[Job], dataset: Dataset, precision: str = "auto") -> None:
    """Train the unfinished jobs group by group, and resume those that have a saved training state."""
    for line in dict.fromkeys(line for job in jobs if not job.finished for line in job.config.switched_off()):
        log.info(line)
    for group in group_jobs(jobs):
        training = distributed.on_main(partial(LabelledClips.of, dataset, group[0].config.train.splits))
        train_group(group, dataset, precision, training)


def train_group(jobs: Sequence[Job], dataset: Dataset, precision: str, training: LabelledClips) -> None:
    """Lock the folders of one group's unfinished jobs, and train those jobs together on `training`.

    First, any job of the group, finished or not, is validated again if the val split has changed.
    """
    validation = distributed.on_main(lambda: validation_clips(dataset))
    if not validation and any(job.config.train.patience for job in jobs):
        raise UserError(f"train.patience needs a val split, and {dataset.root} has none. Set train.patience=null.")
    with claim_unfinished(jobs, lambda job: job.inputs(training)) as unfinished:
        for job in jobs:
            keep_validation_current(job, validation, precision)
        if unfinished:
            from road_aar.training.video.group_trainer import train_together

            train_together(unfinished, training, validation, precision)
