"""A model or ensemble, ready for any footage."""

import logging
import os
from contextlib import closing
from pathlib import Path

import numpy as np

from road_aar.data.clips import Clip
from road_aar.data.discovery import find_clips
from road_aar.data.readers.array import FrameArray
from road_aar.ensemble.model_set import ModelSet
from road_aar.errors import DamagedVideo, UserError, lost_stretches, reading_error
from road_aar.inference.agents import AgentFinder
from road_aar.inference.engine import Engine
from road_aar.inference.recognition import Recognition
from road_aar.inference.segments import decoded_blocks, sound_segments
from road_aar.runtime.progress import progress
from road_aar.storage.files import user_path
from road_aar.tracks.mot_file import GivenTracks

log = logging.getLogger(__name__)


class Recogniser:
    """Made by `road_aar.load`."""

    def __init__(self, model_set: ModelSet, precision: str = "auto", seconds: float | None = None) -> None:
        lineage = model_set.cards[0].lineage
        self.model_set = model_set
        self.classes: list[str] = list(model_set.classes)
        self.thresholds: dict[str, float] = model_set.thresholds
        self.seconds: float = model_set.segment_seconds(seconds)
        if lineage.synthetic:
            log.info("This model learned from synthetic scenes, and knows no real footage.")
        self._engine = engine = Engine(map(model_set.load, model_set.files.values()), precision)
        self._finder = None
        if path := model_set.track_model:
            self._finder = AgentFinder(model_set.load(path), self.seconds, engine.precision, engine.device)

    def score(
        self,
        footage: str | os.PathLike[str] | np.ndarray,
        *,
        fps: float | None = None,
        reader: str = "pyav",
        tracks: str | os.PathLike[str] | None = None,
    ) -> Recognition:
        """Score a video, a folder of frames, or uint8 RGB frames of shape (frames, height, width, 3).

        `fps` is the rate of a folder or an array; by default, that of the training clips. `tracks` is a file in
        MOTChallenge's format, which a track model reads in place of detecting.
        """
        given = self.given_tracks(user_path(tracks)) if tracks else None
        if isinstance(footage, np.ndarray):
            clip = Clip("array", Path())
            clip.stored_copies = [FrameArray(footage, self.model_set.frame_rate(fps))]
            return self.score_clip(clip, given)
        clips = find_clips(user_path(footage), self.model_set.frame_rate(fps), reader)
        if len(clips) > 1:
            raise UserError(f"{footage} holds {len(clips)} videos or clips. Score one at a time.")
        result = self.score_clip(clips[0], given)
        if result.lost:
            log.warning("%s is damaged: %s, and is not scored.", footage, lost_stretches(result.lost))
        return result

    def given_tracks(self, path: Path) -> GivenTracks:
        if not self._finder or len(self.model_set.files) > 1:
            raise UserError("Tracks can be given only to one track model, such as `tracks`.")
        return GivenTracks(path)

    def try_clip(self, clip: Clip, given: GivenTracks | None = None) -> Recognition | UserError:
        """The result, or why there is none. One input that cannot be read then does not stop the others."""
        try:
            return self.score_clip(clip, given)
        except (OSError, UserError) as error:
            return reading_error(error)

    def score_clip(self, clip: Clip, given: GivenTracks | None = None) -> Recognition:
        """A damaged video gives up only its damaged stretches, which the result lists as `lost`."""
        clip.copies = clip.stored_copies
        if not clip.copies:
            raise UserError(f"{clip.path} has no frames.")
        try:
            return self._score_sound_parts(clip, given)
        except DamagedVideo:  # which only decoding showed
            clip.copies[0].find_all_damage()
            return self._score_sound_parts(clip, given)

    def _score_sound_parts(self, clip: Clip, given: GivenTracks | None) -> Recognition:
        engine, model_set = self._engine, self.model_set
        source = clip.source(*next(iter(engine.lengths)))
        if not (spans := sound_segments(source, self.seconds)):
            raise DamagedVideo(clip.path, source.lost)
        if given:
            given.require_within(len(source), source.size)
        # A few segments at a time, so that a short video fills as much memory as a long one.
        size = min(8, engine.block_size)
        blocks = [spans[start : start + size] for start in range(0, len(spans), size)]
        rows, agents = [], []
        with (
            closing(decoded_blocks(clip, blocks, self.seconds, engine.lengths, model_set.windows)) as stream,
            progress(clip.path.name, len(spans), "segment") as bar,
        ):
            for block, decoded in zip(blocks, stream, strict=True):
                found = self._finder.find(clip, block, decoded, given) if self._finder else []
                agents += [by_class for _, by_class in found]
                only_tracks = found and len(model_set.files) == 1
                rows.append(
                    model_set.fused([np.stack([each for each, _ in found])] if only_tracks else engine.run(decoded))
                )
                bar.update(len(rows[-1]))
        name = str(clip.path) if clip.path != Path() else clip.id
        return Recognition(name, self.classes, list(spans), np.concatenate(rows), self.thresholds, source.lost, agents)
