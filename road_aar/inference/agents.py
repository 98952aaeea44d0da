"""Who does each activity: a track model's verdict on each track of a segment."""

from collections.abc import Sequence

import numpy as np
import torch

from road_aar.data.clips import Clip
from road_aar.data.readers.base import Source
from road_aar.inference.engine import Decoded
from road_aar.inference.recognition import Agent, Box
from road_aar.inference.segments import Segment, positions
from road_aar.models.backbones.tracks import TrackBackbone
from road_aar.models.video_model import VideoModel
from road_aar.runtime import devices
from road_aar.tracks.detections import SCORE
from road_aar.tracks.detector import load_detector
from road_aar.tracks.from_frames import distinct_places, tracks_in, without_padding
from road_aar.tracks.mot_file import GivenTracks
from road_aar.tracks.pixels import PixelScale
from road_aar.tracks.track_table import as_table

# A track is an activity's agent if its probability reaches the first, and the second as a share of the surest track's.
_LEAST_PROBABILITY, _LEAST_SHARE = 0.02, 0.3

type Found = tuple[np.ndarray, dict[str, list[Agent]]]


class AgentFinder:
    def __init__(self, model: VideoModel, seconds: float, precision: str, device: torch.device) -> None:
        assert isinstance(model.backbone, TrackBackbone)
        self.seen, self.classes, self.detector = model.config.input, model.config.classes, model.backbone.detector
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
        places, scale = distinct_places(window), self._scale(source)
        shown = positions(source, segment, self.seconds, self.seen.window, "all")[0][places]
        if given:
            tracks = given.at(shown, without_padding(window, places), scale)
        else:
            with devices.autocast(self.precision, self.device):
                tracks = tracks_in(window, load_detector(self.detector), self.device)
        prediction = self.model(None, torch.from_numpy(as_table(tracks))[None].to(self.device))
        of_tracks = prediction.tracks[0, : len(tracks.boxes), self.model.own].exp().cpu().numpy()
        is_agent = of_tracks >= np.maximum(_LEAST_PROBABILITY, _LEAST_SHARE * of_tracks.max(0, initial=0))
        agents: dict[str, list[Agent]] = {}
        for boxes, scores, chosen in zip(tracks.boxes, of_tracks.tolist(), is_agent, strict=True):
            found = boxes[:, SCORE] > 0
            table = np.column_stack([source.times[shown[found]].round(3), scale.to_pixels(boxes[found]).round(1)])
            path = [Box(*row) for row in table.tolist()]
            for column in np.flatnonzero(chosen):
                agents.setdefault(self.classes[column], []).append(Agent(scores[column], path))
        return prediction.activities[0, self.model.own].sigmoid().cpu().numpy(), agents

    def _scale(self, source: Source) -> PixelScale:
        (height, width), (read_height, read_width) = source.size, self.seen.size
        rows = height * read_width / read_height if source.stretch else width * source.pixel_aspect
        return PixelScale(height, width, rows)
