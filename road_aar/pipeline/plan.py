"""What a run has to do, and the checks that come before its first step."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from road_aar.data.audit import audit, require_disjoint
from road_aar.data.dataset import Dataset
from road_aar.data.windows import windows
from road_aar.ensemble.cache import open_caches
from road_aar.ensemble.members import model_files
from road_aar.ensemble.recipe import Recipe
from road_aar.errors import UserError
from road_aar.training.jobs import Job, LabelledClips

SCORED_SPLITS = ("val", "test")


@dataclass
class Passes:
    """Forward passes of one window each."""

    clips: int
    total: int
    left: int  # those whose scores are not cached


def require_sound(dataset: Dataset, splits: Sequence[str]) -> None:
    """Name every missing clip and damaged file now, not days into the run."""
    require_disjoint(dataset, splits)
    faults = []
    for split in splits:
        damaged = audit(dataset, split).damaged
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
    """Check each job's folder, then build its model and find its weights."""
    made_here = {str(job.run.model_file(job.config.train.epochs)) for job in jobs if not job.finished}
    waiting = [job for job in jobs if job.config.model.init in made_here]
    splits = {tuple(job.config.train.splits) for job in jobs}
    training = {each: LabelledClips.of(dataset, list(each)) for each in splits}
    ready = [job for job in jobs if job not in waiting]
    for job in ready:
        job.require_resumable(training[tuple(job.config.train.splits)])
    fresh = [job for job in jobs if not job.finished and not job.run.state_file.exists()]
    # Branches differ in nothing that could fail, so one of each kind is built.
    for job in {(job.stream_key(), job.name.split("-")[0], job in waiting): job for job in fresh}.values():
        from road_aar.models.action_slot import ActionSlot
        from road_aar.training.start import initial_model

        try:
            ActionSlot(job.config) if job in waiting else initial_model(job)
        except UserError as error:
            raise UserError(f"{job.name}: {error}") from error


def forward_passes(recipe: Recipe, runs: Path, dataset: Dataset, split: str, precision: str) -> Passes:
    clips, files = dataset.clips(split), model_files(recipe, runs)
    trained = [path for path in files.values() if path.exists()]
    cached = {cache.model: cache.rows for cache in open_caches(trained, clips, split, recipe.windows, precision)}
    passes = Passes(len(clips), 0, 0)
    for member in recipe.members:
        seen = member.config.input
        counts = {
            clip.id: len(windows(len(clip.source(seen.read_size)), seen.frames, recipe.windows)) for clip in clips
        }
        for path in (path for (name, _), path in files.items() if name == member.name):
            passes.total += sum(counts.values())
            passes.left += sum(count for clip_id, count in counts.items() if clip_id not in cached.get(path, ()))
    return passes
