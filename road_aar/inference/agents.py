"""Finding the road users (agents) that perform each activity, from a track model's score for each track."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch

from road_aar.data.clips import Clip
from road_aar.data.readers.base import Source
from road_aar.data.readers.frames import Size
from road_aar.inference.engine import Decoded
from road_aar.inference.recognition import Agent, Box
from road_aar.inference.segments import Segment, positions
from road_aar.models.backbones.tracks import Tracking
from road_aar.models.video_model import VideoModel
from road_aar.runtime import devices
from road_aar.tracks.detections import SCORE
from road_aar.tracks.from_frames import distinct_frame_indices, without_padding
from road_aar.tracks.mot_file import GivenTracks
from road_aar.tracks.pixels import PixelScale
from road_aar.tracks.track_table import as_table

# A track counts as an activity's agent if its probability reaches both an absolute minimum and a fraction of the
# highest probability that any track has for that activity.
_MIN_PROBABILITY, _MIN_FRACTION_OF_BEST = 0.02, 0.3

# The probabilities of the classes in one segment, (classes,), and the agents of each class that has any.
type SegmentResult = tuple[np.ndarray, dict[str, list[Agent]]]


class AgentFinder:
    """Runs a track model on segments of footage, and reports which tracks perform each activity."""

    def __init__(self, model: VideoModel, seconds: float, precision: str, device: torch.device) -> None:
        self.tracking = cast(Tracking, model.backbone.stages[0])
        self.input_config, self.classes = model.config.input, model.config.classes
        self.model, self.seconds, self.precision, self.device = model.eval().to(device), seconds, precision, device

    def find(
        self, clip: Clip, block: Sequence[Segment], decoded: Decoded, given: GivenTracks | None
    ) -> list[SegmentResult]:
        """Return, for each segment of `block`, the class probabilities, (classes,), and the agents by class name.

        `decoded` holds the block's frames, as `decoded_blocks` yields them. If tracks are `given`, they are used in
        place of the detector and the tracker.
        """
        source, (frames, rows) = clip.source(*self.input_config.frame_format), decoded[self.input_config.frame_format]
        return [
            self._find_in_window(source, segment, frames.numpy()[windows[0]], given)
            for segment, windows in zip(block, rows[self.input_config.window], strict=True)
        ]

    @torch.inference_mode()
    def _find_in_window(
        self, source: Source, segment: Segment, window: np.ndarray, given: GivenTracks | None
    ) -> SegmentResult:
        """Run the track model on one segment, and return its class probabilities and its agents by class name.

        `window` is the segment's frames, (frames, height, width, 3). The agents' boxes are in pixels of the footage.
        """
        places, scale = distinct_frame_indices(window), pixel_scale(source, self.input_config.read_size)
        frame_indices = positions(source, segment, self.seconds, self.input_config.window, "all")[0][places]
        if given:
            track_sets = [given.at(frame_indices, without_padding(window, places), scale)]
        else:
            with devices.autocast(self.precision, self.device):
                track_sets = self.tracking.tracks_in(window)
        prediction = self.model(None, torch.from_numpy(np.stack(list(map(as_table, track_sets))))[None].to(self.device))
        track_scores = (
            prediction.tracks[0][..., self.model.class_columns].exp().cpu().numpy()
        )  # (track_sets, tracks, classes)
        # Each class takes its agents from one set of tracks only: the set that holds its highest-scoring track.
        is_agent = track_scores >= np.maximum(_MIN_PROBABILITY, _MIN_FRACTION_OF_BEST * track_scores.max((0, 1)))
        is_agent &= np.arange(len(track_sets))[:, None, None] == track_scores.max(1).argmax(0)
        agents: dict[str, list[Agent]] = {}
        for set_index, track, column in np.argwhere(is_agent):
            boxes = track_sets[set_index].boxes[track]
            is_detected = boxes[:, SCORE] > 0
            table = np.column_stack(
                [source.times[frame_indices[is_detected]].round(3), scale.to_pixels(boxes[is_detected]).round(1)]
            )
            agent = Agent(float(track_scores[set_index, track, column]), [Box(*row) for row in table.tolist()])
            agents.setdefault(self.classes[column], []).append(agent)
        return prediction.activities[0, self.model.class_columns].sigmoid().cpu().numpy(), agents


def pixel_scale(source: Source, size: Size) -> PixelScale:
    """Return the converter between detection coordinates and pixels of the stored footage.

    It holds for the frames that `source` yields at `size` (height, width), and accounts for their crop, for
    stretching and for non-square pixels.
    """
    left, top, right, bottom = box = source.crop.box(*source.size)
    rows = (bottom - top) * size[1] / size[0] if source.stretch else (right - left) * source.pixel_aspect
    return PixelScale(box, rows)
