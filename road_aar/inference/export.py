"""Exporting a saved model to ONNX or `torch.export`, as a network from uint8 frames to probabilities."""

import json
import logging
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from road_aar.errors import UserError
from road_aar.inference.engine import TailAndHead
from road_aar.models.batch_norm_folding import fold_batch_norm
from road_aar.models.card import read_card
from road_aar.models.saved import load_model
from road_aar.models.video_model import VideoModel
from road_aar.scoring.thresholds import DEFAULT_THRESHOLD
from road_aar.storage.files import atomic_path
from road_aar.storage.outputs import signature

TOLERANCE = 1e-3
Runner = Callable[[np.ndarray], np.ndarray]


class _FramesToScores(nn.Module):
    """The exported network. It maps uint8 frames, (clips, T, H, W, 3), to probabilities, (clips, classes)."""

    def __init__(self, model: VideoModel) -> None:
        super().__init__()
        self.trunk, self.tail_and_head = fold_batch_norm(model.trunk, model.backbone), TailAndHead(model)

    def forward(self, frames: Tensor) -> Tensor:
        return self.tail_and_head(self.trunk(frames))


def export(path: Path, out: Path) -> float:
    """Export the saved model at `path` to `out`, a .onnx or .pt2 file, and return the largest error in its scores.

    The file is loaded again and compared with the model on test frames. If a probability differs by more than
    `TOLERANCE`, this raises `UserError` and does not write `out`. Track models cannot be exported.
    """
    write = {".onnx": _write_onnx, ".pt2": _write_program}.get(out.suffix.lower())
    if not write:
        raise UserError(f"--out must end in .onnx, or in .pt2 for torch.export; {out.name} does not.")
    card, model = read_card(path), load_model(path)
    if card.config.model.reads_tracks:
        raise UserError("A track model cannot be exported, since its tracker is Python code and not a network.")
    classes, input_config = card.config.classes, card.config.input
    metadata = {
        "classes": json.dumps(classes),
        "thresholds": json.dumps([card.thresholds.get(name, DEFAULT_THRESHOLD) for name in classes]),
        "made_by": signature("export"),
        "stretch": json.dumps(input_config.stretch),
        "crop": json.dumps(input_config.frame_format.crop._asdict()),
        "seconds": json.dumps(card.lineage.seconds),
    }
    frames = torch.randint(
        256, (2, input_config.frames, *input_config.size, 3), generator=torch.Generator().manual_seed(0)
    ).byte()
    with atomic_path(out) as temporary, torch.no_grad():
        # The exporters warn only about their own internals. The comparison below checks the result.
        with warnings.catch_warnings(action="ignore"):
            program = torch.export.export(
                _FramesToScores(model).eval(), (frames,), dynamic_shapes=[{0: torch.export.Dim("clips")}]
            )
            run = write(program, metadata, temporary)
        # The check uses other frames and another batch size than the trace did: moving gradients with some noise.
        ramps = (
            torch.arange(input_config.size[1])[:, None] * torch.tensor([1, 2, 3])
            + 9 * torch.arange(input_config.frames)[:, None, None, None]
        )
        frames = (ramps % 224 + frames[:1] // 8).byte()
        expected = model(frames).activities[:, model.class_columns].sigmoid().numpy()
        difference = float(np.abs(run(frames.numpy()) - expected).max())
        if not difference <= TOLERANCE:
            raise UserError(
                f"The exported scores differ from the model's by {difference:.2g}, so {out} was not written."
            )
    return difference


def _write_program(program: torch.export.ExportedProgram, metadata: dict[str, str], path: Path) -> Runner:
    """Save `program` as a .pt2 file, and return a function that runs the reloaded file on frames."""
    program.example_inputs = None  # Otherwise the file would hold the frames that it was traced with.
    with path.open("wb") as stream:
        torch.export.save(program, stream, extra_files=metadata)
    with path.open("rb") as stream:
        module = torch.export.load(stream).module()
    return lambda frames: module(torch.from_numpy(frames)).numpy()


def _write_onnx(program: torch.export.ExportedProgram, metadata: dict[str, str], path: Path) -> Runner:
    """Convert `program` to an ONNX file, and return a function that runs that file on frames in ONNX Runtime."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise UserError('ONNX needs the export extra. In the project\'s folder: pip install ".[export]"') from error
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    converted = torch.onnx.export(program, input_names=["frames"], output_names=["scores"], verbose=False)
    assert converted is not None
    converted.model.metadata_props.update(metadata)
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()  # These hold stack traces, which would reveal local paths.
    path.write_bytes(converted.model_proto.SerializeToString())
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda frames: session.run(None, {"frames": frames})[0]
