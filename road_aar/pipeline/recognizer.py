"""Recognises activities in any footage with a loaded model or ensemble."""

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
from road_aar.inference.segments import decoded_blocks, undamaged_segments
from road_aar.runtime.progress import progress
from road_aar.storage.files import user_path
from road_aar.tracks.mot_file import GivenTracks

log = logging.getLogger(__name__)


class Recogniser:
    """A loaded model or ensemble that recognises activities in videos, folders of frames and arrays of frames.

    Create one with `road_aar.load`, and call `score` for each piece of footage. The weights are loaded once, onto a
    CUDA GPU if there is one, and else onto the CPU. Footage is cut into segments that overlap by half, and each
    segment gets a probability for every class. An ensemble's probabilities are fused as its recipe says.

    It has these attributes:

    - `classes`: the class names, in the order of the columns of a result's `timeline`.
    - `thresholds`: by class name, the lowest probability at which `Recognition.sightings` reports that class.
    - `seconds`: the length of a segment, in seconds.
    - `model_set`: the `ModelSet` with the models' files, their metadata and their fusion.
    """

    def __init__(self, model_set: ModelSet, precision: str = "auto", seconds: float | None = None) -> None:
        """Load the models of `model_set` onto this process's device. `road_aar.load` does this, given a path.

        `precision` is `fp32`, `bf16`, `fp16` (only on a CUDA GPU) or `auto`. `auto` takes `bf16` where the hardware
        supports it natively, and otherwise `fp16` on a GPU and `fp32` on a CPU. `seconds` is the length of a
        segment, from 0.2 to 3600. By default it is the length that is stored with the first model, which nine in ten
        of its training clips do not exceed.

        Raises `UserError` if a model cannot be loaded, if `precision` is unknown or is `fp16` without a GPU, or if
        `seconds` is out of range.
        """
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
        """Score one piece of footage, and return a `Recognition` with each segment's class probabilities.

        `footage` is the path of a video, the path of a folder of numbered JPEG or PNG frames, or an array of uint8
        RGB frames of shape (frames, height, width, 3). A folder that holds exactly one video or folder of frames
        stands for that one. The frames are scaled to the model's input size.

        `fps` is the frame rate of a folder or an array, from 0.01 to 1000. By default it is that of the model's
        training clips. A video has its own timing, which `fps` does not change. `reader` is the video decoder:
        `pyav`, or `decord`, which needs the `decord` extra. `tracks` is the path of a file of tracks in
        MOTChallenge's text format, which a single track model then reads in place of running its own detector and
        tracker.

        In the result, `segments` holds each segment's start and end in seconds, and `timeline` the probabilities, of
        shape (segments, classes). `scores` gives each class's highest probability, and `sightings()` lists the
        activities that reach their thresholds. With a track model, `agents(sighting)` gives the road users that
        perform one. A damaged video is scored where it is intact: a warning is logged, and the result lists the
        skipped stretches in `lost`.

        Raises `UserError` in these cases:

        - The footage is missing, cannot be decoded, or is so damaged that no segment is intact.
        - A file is over the limits on frame size or on a video's duration.
        - The path holds no clip or several clips, or the array is empty or has the wrong type or shape.
        - `fps` is out of range, or a video is to be read with an unknown `reader`.
        - `tracks` is malformed, does not fit the footage, or is given to anything but a single track model.

        An `OSError` from reading the footage may also pass through.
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
        """Read a file of tracks in MOTChallenge's text format, and return them for `score_clip` or `try_clip`.

        Each line of the file is `frame, id, left, top, width, height, confidence, class`. Frames count from 1, and
        boxes are in the footage's pixels. `score` calls this itself for its `tracks` argument.

        Raises `UserError` if the file is missing or malformed, or if this recogniser is not a single track model.
        """
        if not self._finder or len(self.model_set.files) > 1:
            raise UserError("Tracks can be given only to one track model, such as `tracks`.")
        try:
            return GivenTracks(path)
        except OSError as error:
            raise UserError(f"Cannot read the tracks in {path}: {error.strerror}.") from error

    def try_clip(self, clip: Clip, given: GivenTracks | None = None) -> Recognition | UserError:
        """Score `clip` as `score_clip` does, but return a `UserError` in place of raising it.

        On success, it returns the `Recognition`. An `OSError` is returned as a `UserError` that names the file, and
        any other exception is raised. `given` is as in `score_clip`. Use it to score many clips, so that one
        unreadable input does not stop the others.
        """
        try:
            return self.score_clip(clip, given)
        except (OSError, UserError) as error:
            return reading_error(error)

    def score_clip(self, clip: Clip, given: GivenTracks | None = None) -> Recognition:
        """Score one `Clip`, and return a `Recognition` with each segment's class probabilities.

        This is the step behind `score`, for callers that have their clips already, such as from
        `road_aar.data.discovery.find_clips`. `given` holds tracks from `given_tracks`, which a track model then
        reads in place of running its own detector and tracker.

        A damaged video is scored where it is intact, and the result lists the skipped stretches in `lost`. Unlike
        `score`, this method logs no warning about them. It sets `clip.copies` to all of the clip's stored copies,
        including damaged ones.

        Raises `UserError` if the clip has no frames or cannot be decoded, if it is so damaged that no segment is
        intact, or if `given` does not fit the footage's size or length. An `OSError` from reading its files may also
        pass through.
        """
        clip.copies = clip.stored_copies
        if not clip.copies:
            raise UserError(f"{clip.path} has no frames.")
        try:
            return self._score_sound_parts(clip, given)
        except DamagedVideo:  # some damage shows only when the frames are decoded
            clip.copies[0].find_all_damage()
            return self._score_sound_parts(clip, given)

    def _score_sound_parts(self, clip: Clip, given: GivenTracks | None) -> Recognition:
        """Score the segments of `clip` that avoid its known damage, and return the `Recognition`.

        Raises `DamagedVideo` if there is no such segment, or if decoding finds more damage.
        """
        engine, model_set = self._engine, self.model_set
        source = clip.source(*next(iter(engine.lengths)))
        if not (spans := undamaged_segments(source, self.seconds)):
            raise DamagedVideo(clip.path, source.lost)
        if given:
            given.require_within(len(source), source.size)
        # Only a few segments are decoded at a time, so that a long video needs no more memory than a short one.
        block_size = min(8, engine.block_size)
        blocks = [spans[start : start + block_size] for start in range(0, len(spans), block_size)]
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
