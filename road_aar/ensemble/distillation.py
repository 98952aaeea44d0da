"""Distillation: one model learns from the labels and from the fused ensemble's scores.

The teachers have memorised their training clips, so they score augmented views of them. Each view is scored once
and cached, and the student sees that very view, so no teacher runs during training.
"""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from road_aar.config.loading import build_config, config_layer
from road_aar.config.video import Config
from road_aar.data.clips import Clip, footage_of
from road_aar.data.datasets.base import Dataset, Labels
from road_aar.ensemble.fusion import fuse, fusion_tree
from road_aar.ensemble.members import trained_model_files
from road_aar.ensemble.recipe import Recipe
from road_aar.ensemble.score_cache import filled_caches
from road_aar.errors import UserError
from road_aar.labels.space import NO_EGO, STANDARD
from road_aar.models.card import read_card
from road_aar.runtime import distributed
from road_aar.scoring.scores import Scores
from road_aar.storage.fingerprints import fingerprint
from road_aar.storage.run_folder import RunFolder
from road_aar.training.video.jobs import Job
from road_aar.training.video.labelled_clips import LabelledClips, Teaching
from road_aar.training.video.train import train_group

log = logging.getLogger(__name__)


def student_config(recipe: Recipe, runs: Path, dataset: Dataset) -> Config:
    """Return the config of the student model, which fine-tunes the first standard member's saved model.

    The recipe's `student` settings apply on top. By default, every clip gets Cutout in every epoch. A recipe without
    a standard member uses its first member.
    """
    first = next((member for member in recipe.members if member.branch == STANDARD), recipe.members[0])
    start = first.file or RunFolder(runs / first.name).model_file(first.config.train.epochs)
    student_defaults = {"model": {"branch": STANDARD}, "augment": {"epochs": None, "cutout": 1.0}}
    data = replace(dataset.settings, labels=recipe.labels)
    return build_config("student", [config_layer(str(start)), student_defaults, recipe.student], data)


def distill(
    recipe: Recipe, runs: Path, dataset: Dataset, out: Path, unlabelled: Sequence[Clip] = (), precision: str = "auto"
) -> None:
    """Train a student model in the run folder `out`, on the labels and on the trained ensemble's fused scores.

    The ensemble first scores the augmented views that the student will see. The clips in `unlabelled` are added to
    the training set, with the ensemble's scores as their only targets.
    """
    from road_aar.augment.policy import AugmentedView, Policy

    files = trained_model_files(recipe, runs, dataset)
    job = Job(student_config(recipe, runs, dataset), RunFolder(out))
    config = job.config
    if config.augment.epochs is not None:
        raise UserError("A student sees augmented views in every epoch. Leave student.augment.epochs unset.")
    training = distributed.on_main(
        lambda: _with_unlabelled(LabelledClips.of(dataset, config.train.splits), unlabelled, dataset)
    )
    cards = [read_card(source.model) for source in files.values()]
    teachers = fingerprint([card.digest for card in cards], recipe.weights, recipe.fusion)
    views = range(min(config.train.teacher_views, config.train.epochs))
    training.teaching = Teaching(
        np.zeros((len(views), len(training.clips), len(config.labels.outputs)), np.float32),
        teachers,
        [card.lineage for card in cards],
    )
    distributed.on_main(lambda: job.require_resumable(*job.inputs(training)))
    ids = [clip.id for clip in training.clips]
    if not job.finished:
        for number in views:
            key = fingerprint(asdict(config.augment), config.train.seed, ids, *config.plugin_keys("augmentation"))
            name, clip_indices = f"view{number}-{key[:8]}", {clip_id: index for index, clip_id in enumerate(ids)}
            view = AugmentedView(Policy(config), config.train.seed, number, clip_indices)
            caches = filled_caches(list(files.values()), training.clips, name, "middle", precision, view)
            members = {
                key: Scores(ids, list(cache.card.config.classes), np.array([cache.rows[clip_id] for clip_id in ids]))
                for key, cache in zip(files, caches, strict=True)
            }
            fused = fuse(fusion_tree(recipe), members).table(ids, config.classes)
            training.teaching.scores[number][:, config.labels.columns(config.classes)] = fused
    train_group([job], dataset, precision, training)


def _with_unlabelled(training: LabelledClips, clips: Sequence[Clip], dataset: Dataset) -> LabelledClips:
    """Return a copy of `training` with `clips` appended as unlabelled clips, whose label rows are placeholders.

    Clips without frames are left out. So are copies of train and val clips, so that the student's val scores stay
    held out.
    """
    train_and_val = [*training.clips, *(dataset.listed("val") if dataset.has_split("val") else [])]
    ids, known_footage = {clip.id for clip in train_and_val}, {each.fingerprint for each in footage_of(train_and_val)}
    extra = [
        clip
        for clip in clips
        if clip.copies
        and clip.id not in ids
        and not any(copy.footage.fingerprint in known_footage for copy in clip.copies)
    ]
    if len(extra) < len(clips):
        log.info("%d of the unlabelled clips are train or val clips, and are left out.", len(clips) - len(extra))
    labels = training.labels
    return replace(
        training,
        clips=[*training.clips, *extra],
        labels=Labels(
            np.pad(labels.activities, ((0, len(extra)), (0, 0))),
            np.pad(labels.ego, (0, len(extra)), constant_values=NO_EGO),
            labels.space,
        ),
        unlabelled=len(extra),
    )
