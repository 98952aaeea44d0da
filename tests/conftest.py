import gc
import os
import shutil
from typing import NamedTuple

import pytest
from hypothesis import settings

from road_aar.cli.main import main
from road_aar.models.convolutions import timing
from road_aar.simulation.write_dataset import synthesise
from road_aar.tracks import detector
from tests.support import SMALL, forget_plugins
from tests.tracks import painting
from tools.generated import write_x3d_m

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


class Outcome(NamedTuple):
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs a command, which must succeed."""

    def run(*words, status=0):
        capsys.readouterr()
        code = main([str(word) for word in words])
        outcome = Outcome(*capsys.readouterr())
        assert code == status, outcome.err
        return outcome

    return run


@pytest.fixture
def refused(cli):
    """Runs a command, which must fail, and gives its message."""
    return lambda *words: cli(*words, status=1).err


@pytest.fixture(autouse=True)
def offline(request, monkeypatch, tmp_path_factory):
    """No test reaches a real host or the user's caches, unless it is marked `downloads`."""
    empty = tmp_path_factory.mktemp("cache")
    if not request.node.get_closest_marker("downloads"):
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(empty))
    # The hub's own default. Its HTTP library cannot wait as long as the environment may ask.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 10)
    detector.load_detector.cache_clear()
    monkeypatch.setenv("TORCH_HOME", str(empty))
    for module in (
        "data.audit",
        "data.datasets.published_files",
        "training.video.feature_cache",
        "tracks.detector",
        "models.convolutions.timing",
    ):
        monkeypatch.setattr(f"road_aar.{module}.user_cache_path", lambda name: empty / name)
    monkeypatch.setattr("road_aar.data.datasets.published_files.HOST", (empty / "absent").as_uri())
    monkeypatch.setattr("road_aar.models.backbones.x3d.MODEL_ZOO", (empty / "absent").as_uri())


@pytest.fixture(autouse=True, scope="module")
def quick_garbage_collection():
    """Each training ends with a collection, which would walk through all the imported libraries every time."""
    gc.collect()
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()  # or some libraries report leaks at exit


@pytest.fixture
def default_kernels():
    """Skip the timing of convolution kernels, which takes most of the time of a test with few steps and many shapes."""
    with timing.paused():
        yield


@pytest.fixture(autouse=True)
def plugins_end_with_the_test():
    yield
    forget_plugins()


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small dataset, to be left as it is."""
    return synthesise(tmp_path_factory.mktemp("scenes"), clips=(13, 7, 5), frames=18, size=(32, 96)).root


@pytest.fixture
def data(scenes, tmp_path):
    """A copy of `scenes` that a test may change."""
    return shutil.copytree(scenes, tmp_path / "data")


@pytest.fixture(scope="session")
def trained(scenes, tmp_path_factory):
    """The run folder of a tiny model."""
    run = tmp_path_factory.mktemp("trained") / "run"
    assert main(["train", "tiny", "--data", str(scenes), "--out", str(run), *SMALL]) == 0
    return run


@pytest.fixture(scope="session")
def finished(scenes, tmp_path_factory):
    """The folder that `run demo` leaves."""
    out = tmp_path_factory.mktemp("finished")
    assert main(["run", "demo", "--data", str(scenes), "--out", str(out), *SMALL]) == 0
    return out


@pytest.fixture(scope="session")
def kinetics_file(tmp_path_factory):
    """Random weights in the layout of X3D_M.pyth."""
    return write_x3d_m(tmp_path_factory.mktemp("zoo") / "X3D_M.pyth")


@pytest.fixture(scope="session")
def small_vjepa2(tmp_path_factory):
    """The folder of a small V-JEPA 2 with random weights, as transformers saves one."""
    import torch
    from transformers import VJEPA2Config, VJEPA2Model

    torch.manual_seed(0)
    predictor = {"pred_hidden_size": 12, "pred_num_attention_heads": 1, "pred_num_hidden_layers": 1}
    shape = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "crop_size": 96}
    folder = tmp_path_factory.mktemp("vjepa2")
    VJEPA2Model(VJEPA2Config(**shape, **predictor, initializer_range=0.15)).save_pretrained(folder)
    return folder


@pytest.fixture
def painted_detector(offline, monkeypatch):
    """In place of the network, the default detector finds the rectangles of `tests.tracks.painting`.

    Gives the frames that it has been run on.
    """
    folder = detector.user_cache_path("road-aar") / "detectors" / "facebook--detr-resnet-50"
    folder.mkdir(parents=True)
    for name in detector._FILES:
        (folder / name).write_text("{}")
    seen = []

    def run(_, frames, device):
        seen.extend(frames)
        return [detector._detection_table(frame, *painting.rectangles_in(frame)) for frame in frames]

    monkeypatch.setattr(detector.Detector, "_run", run)
    return seen


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    quiet = ["background-networking", "component-update", "sync", "quic", "gpu"]
    flags = [
        "--headless",
        "--no-first-run",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        *(f"--disable-{each}" for each in quiet),
    ]
    for flag in flags + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver
