"""Who does each activity: a track model's verdict on each track of a segment."""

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
from road_aar.tracks.from_frames import distinct_places, without_padding
from road_aar.tracks.mot_file import GivenTracks
from road_aar.tracks.pixels import PixelScale
from road_aar.tracks.track_table import as_table

# A track is an activity's agent if its probability reaches the first, and the second as a share of the surest track's.
_LEAST_PROBABILITY, _LEAST_SHARE = 0.02, 0.3

type Found = tuple[np.ndarray, dict[str, list[Agent]]]


class AgentFinder:
    def __init__(self, model: VideoModel, seconds: float, precision: str, device: torch.device) -> None:
        self.tracking = cast(Tracking, model.backbone.stages[0])
        self.seen, self.classes = model.config.input, model.config.classes
        self.model, self.seconds, self.precision, self.device = model.eval().to(device), seconds, precision, device

    def find(self, clip: Clip, block: Sequence[Segment], decoded: Decoded, given: GivenTracks | None) -> list[Found]:
        """For each segment of a decoded block: the classes' probabilities, and each class's agents."""
        source, (frames, rows) = clip.source(*self.seen.frame_format), decoded[self.seen.frame_format]
        return [
            self._in_window(source, segment, frames.numpy()[windows[0]], given)
            for segment, windows in zip(block, rows[self.seen.window], strict=True)
        ]

    @torch.inference_mode()
    def _in_window(self, source: Source, segment: Segment, window: np.ndarray, given: GivenTracks | None) -> Found:
        places, scale = distinct_places(window), pixel_scale(source, self.seen.read_size)
        shown = positions(source, segment, self.seconds, self.seen.window, "all")[0][places]
        if given:
            sets = [given.at(shown, without_padding(window, places), scale)]
        else:
            with devices.autocast(self.precision, self.device):
                sets = self.tracking.tracks_in(window)
        prediction = self.model(None, torch.from_numpy(np.stack(list(map(as_table, sets))))[None].to(self.device))
        of_tracks = prediction.tracks[0][..., self.model.own].exp().cpu().numpy()  # (sets, tracks, classes)
        # A class takes its agents from one set of tracks: that which is surest of it.
        is_agent = of_tracks >= np.maximum(_LEAST_PROBABILITY, _LEAST_SHARE * of_tracks.max((0, 1)))
        is_agent &= np.arange(len(sets))[:, None, None] == of_tracks.max(1).argmax(0)
        agents: dict[str, list[Agent]] = {}
        for number, track, column in np.argwhere(is_agent):
            boxes = sets[number].boxes[track]
            found = boxes[:, SCORE] > 0
            table = np.column_stack([source.times[shown[found]].round(3), scale.to_pixels(boxes[found]).round(1)])
            agent = Agent(float(of_tracks[number, track, column]), [Box(*row) for row in table.tolist()])
            agents.setdefault(self.classes[column], []).append(agent)
        return prediction.activities[0, self.model.own].sigmoid().cpu().numpy(), agents


def pixel_scale(source: Source, size: Size) -> PixelScale:
    """For the frames that `source` gives at `size`."""
    left, top, right, bottom = box = source.crop.box(*source.size)
    rows = (bottom - top) * size[1] / size[0] if source.stretch else (right - left) * source.pixel_aspect
    return PixelScale(box, rows)
