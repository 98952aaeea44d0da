"""Time the baseline's model in OpenVINO or ONNX Runtime, each at its best settings for float32.

The frames are decoded with PIL, as in the baseline. OpenVINO is not a dependency of the project, since it pins an
older NumPy and brings telemetry. Install it with `pip install --no-deps openvino`.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from tools.baseline import LENGTH, PlainModel, Windows

RUNTIMES = ("openvino", "onnxruntime")
# A function that scores one window, and the number of concurrent calls that it was set up for.
type Runner = tuple[Callable[[np.ndarray], object], int]


class FromFrames(torch.nn.Module):
    """A wrapper that normalises and enlarges the frames inside the graph, where a runtime can fuse those steps."""

    def __init__(self, model: PlainModel, upsample: int) -> None:
        super().__init__()
        self.model, self.upsample = model, upsample

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        """Return the probabilities, (1, classes), of one window of uint8 frames, (T, H, W, 3)."""
        images = (frames.permute(0, 3, 1, 2) / 255 - 0.45) / 0.225
        if self.upsample > 1:
            images = torch.nn.functional.interpolate(images, scale_factor=self.upsample, mode="bilinear")
        return self.model(images.transpose(0, 1)[None])[0].sigmoid()


def export(weights: Path, upsample: int, out: Path) -> Path:
    """Export the baseline's model to the ONNX file `out`, for one window of 256x768 frames, and return `out`."""
    model = FromFrames(PlainModel(weights, (LENGTH, 8 * upsample, 24 * upsample)), upsample).eval()
    torch.onnx.export(model, (torch.zeros(LENGTH, 256, 768, 3, dtype=torch.uint8),), out, verbose=False)
    return out


def runners(runtime: str, model: Path, threads: int) -> Iterator[Runner]:
    """Yield a `Runner` for each way of using the threads: all on one window, and then one window per thread.

    With one thread the two are the same, so there is only one.
    """
    for streams in sorted({1, threads}):
        yield (_openvino if runtime == "openvino" else _onnxruntime)(model, threads, streams), streams


def _openvino(model: Path, threads: int, streams: int) -> Callable[[np.ndarray], object]:
    """Compile the ONNX `model` in OpenVINO for `streams` concurrent calls, and return a function that runs it."""
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": streams}
    compiled = openvino.Core().compile_model(model, "CPU", settings | {"ENABLE_HYPER_THREADING": True})
    return lambda frames: compiled.create_infer_request().infer(frames, share_inputs=True)


def _onnxruntime(model: Path, threads: int, streams: int) -> Callable[[np.ndarray], object]:
    """Load `model` in ONNX Runtime with `threads // streams` threads, and return a function that runs it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads // streams
    session = onnxruntime.InferenceSession(model, options)
    return lambda frames: session.run(None, {session.get_inputs()[0].name: frames})


def seconds_per_window(runner: Runner, windows: list[list[Path]], decodes: bool) -> float:
    """Score `windows` with `runner` after a warm-up, and return the mean wall-clock seconds per window.

    If `decodes` is false, one decoded window is scored repeatedly. That gives the cost of an ensemble's later
    members, which reuse the frames.
    """
    run, streams = runner

    def decoded(files: list[Path]) -> np.ndarray:
        return np.stack([np.asarray(Image.open(file)) for file in files])

    first = decoded(windows[0])
    with ThreadPoolExecutor(streams) as pool:
        list(pool.map(run, [first] * 2 * streams))
        start = time.perf_counter()
        list(pool.map(lambda files: run(decoded(files) if decodes else first), windows))
    return (time.perf_counter() - start) / len(windows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=RUNTIMES)
    parser.add_argument("--model", type=Path, required=True, help="an ONNX file, from `export`")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--windows", type=int, default=8)
    arguments = parser.parse_args()
    windows = [files for _, files in Windows(arguments.data, "test", 1, arguments.windows).items]
    times = [
        [seconds_per_window(runner, windows, decodes) for decodes in (True, False)]
        for runner in runners(arguments.runtime, arguments.model, arguments.threads)
    ]
    print(json.dumps(dict(zip(("seconds", "without_decoding"), np.min(times, 0).tolist(), strict=True))))


if __name__ == "__main__":
    main()
