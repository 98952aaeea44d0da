"""Evaluate track models on simulated worlds that they did not train on. See docs/tracks.md."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import average_precision_score

from road_aar.labels.space import TACO_LABELS
from road_aar.models.saved import load_model
from road_aar.models.video_model import VideoModel
from road_aar.scoring.thresholds import DEFAULT_THRESHOLD
from road_aar.simulation.track_samples import TrackSamples
from road_aar.simulation.traffic import Ranges
from road_aar.storage.model_locations import resolve_model_file
from tools.train_tracks import simulate

JUNCTIONS = Ranges(plain_roads=0)
# Each of these worlds has one setting wholly outside the range that training draws from.
UNSEEN = {
    "higher camera": replace(JUNCTIONS, camera_height=(2.5, 3.2)),
    "lower camera": replace(JUNCTIONS, camera_height=(0.8, 1.1)),
    "wider view": replace(JUNCTIONS, field_of_view=(130, 140)),
    "narrower view": replace(JUNCTIONS, field_of_view=(42, 50)),
    "wider roads": replace(JUNCTIONS, half_width=(12.5, 15)),
    "shorter clips": replace(JUNCTIONS, seconds=(2.8, 3.4)),
}
GROUPS = [name for name in TACO_LABELS.classes if name.endswith("+")]


@torch.inference_mode()
def probabilities(model: VideoModel, samples: TrackSamples) -> np.ndarray:
    """Run a track model on simulated clips, and return its probabilities, (clips, classes)."""
    batches = torch.from_numpy(samples.tables)[:, None].float().split(64)
    return torch.cat([model(None, batch).activities for batch in batches]).sigmoid().numpy()


def metrics_summary(truth: np.ndarray, scores: np.ndarray) -> str:
    """Return a line of text with the mAP, the single-or-group accuracy, and the precision and recall at 0.5.

    Both arrays are (clips, classes). The accuracy takes each activity that occurs, and checks whether the right one
    of its two classes, single agent or group, scores higher.
    """
    group, single = (TACO_LABELS.columns(names) for names in (GROUPS, [name[:-1] for name in GROUPS]))
    happens = truth[:, group] | truth[:, single]
    right = ((scores[:, group] > scores[:, single]) == truth[:, group])[happens].mean()
    reported = scores >= DEFAULT_THRESHOLD
    return (
        f"mAP {average_precision_score(truth, scores):.3f}, single or group {right:.3f}, "
        f"precision {truth[reported].mean():.3f}, recall {reported[truth].mean():.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, default=[Path("tracks")])
    parser.add_argument("--clips", type=int, default=500, help="the number of clips to simulate for each unseen world")
    arguments = parser.parse_args()
    unseen = (simulate(arguments.clips, 10 + number, each) for number, each in enumerate(UNSEEN.values()))
    worlds = {
        "within the training range": simulate(4 * arguments.clips, 1, JUNCTIONS),
        "outside it": TrackSamples(*map(np.concatenate, zip(*unseen, strict=True))),
    }
    plain = simulate(2 * arguments.clips, 2, Ranges(plain_roads=1))
    for path in arguments.models:
        print(path)
        model = load_model(resolve_model_file(path)).eval()
        for name, samples in worlds.items():
            print(f"  simulated, {name}: {metrics_summary(samples.of_clips, probabilities(model, samples))}")
        reports_any = (probabilities(model, plain) >= DEFAULT_THRESHOLD).any(1)
        print(f"  simulated plain roads: {reports_any.mean():.1%} report any")


if __name__ == "__main__":
    main()
