"""Checks a run's data, folders and models before its first step."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

from road_aar.data.audit import damaged_files, require_disjoint
from road_aar.data.datasets.base import Dataset
from road_aar.errors import UserError
from road_aar.storage.fingerprints import fingerprint
from road_aar.training.video.jobs import Job
from road_aar.training.video.labelled_clips import LabelledClips


def require_sound(dataset: Dataset, splits: Sequence[str]) -> None:
    """Raise a `UserError` if the splits overlap, or have missing clips or damaged files.

    The faults of all splits are reported together, so that none surfaces days into the run.
    """
    require_disjoint(dataset, splits)
    faults = []
    for split in splits:
        damaged = damaged_files(dataset, split)
        faults += damaged[:5]
        if len(damaged) > 5:
            faults.append(f"{len(damaged) - 5} more {split} files are damaged; `road-aar check` lists them.")
        try:
            dataset.clips(split)
        except UserError as error:
            faults.append(str(error))
    if faults:
        raise UserError("\n".join(faults))


def require_startable(jobs: Sequence[Job], dataset: Dataset) -> None:
    """Raise a `UserError` if a job cannot start or resume in its folder, or if a new job's model cannot be built.

    Building a model includes loading its initial weights. For a job that starts from an unfinished job's result, the
    folder and the weights cannot be checked yet.
    """
    unfinished = [job for job in jobs if not job.finished]
    training = {
        splits: LabelledClips.of(dataset, list(splits)) for splits in {tuple(job.config.train.splits) for job in jobs}
    }
    to_build: dict[str, tuple[Job, bool]] = {}
    for job in jobs:
        unfinished_parent = job.parent_among(unfinished)
        if not unfinished_parent:
            job.require_resumable(*job.inputs(training[tuple(job.config.train.splits)]))
        # Branches differ in nothing that could fail, so only one job is built for each distinct network.
        config = job.config
        network = asdict(config.model) | {"branch": None}, asdict(config.head), config.input.shape
        if not job.finished and not job.run.state_files():
            to_build.setdefault(fingerprint(network, config.named_parts, config.plugins), (job, not unfinished_parent))
    if to_build:
        _require_buildable(to_build.values())


def _require_buildable(jobs: Iterable[tuple[Job, bool]]) -> None:
    """Build each job's model, plug-in losses and augmentation, and raise a `UserError` that names a job that fails.

    The flag beside each job says whether its initial weights exist yet. If they do, they are loaded too.
    """
    from road_aar.augment.policy import Policy
    from road_aar.models.build import build_model
    from road_aar.training.video.initial_weights import InitialModels
    from road_aar.training.video.learner import plugin_losses

    initial_models = InitialModels(only_to_check=True)
    for job, has_weights in jobs:
        try:
            plugin_losses(initial_models.of(job) if has_weights else build_model(job.config))
            Policy(job.config)
        except UserError as error:
            # The advice gets the backbone's label, because in a recipe a bare setting applies to every backbone.
            label = job.name.partition("-")[0]
            raise UserError(f"{job.name}: {error}".replace("model.weights=", f"{label}.model.weights=")) from error
