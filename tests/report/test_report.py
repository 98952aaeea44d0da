import json
import shutil

import numpy as np
from PIL import Image

from road_aar.scoring.mistakes import Confusion, confusions
from road_aar.scoring.scores import Scores
from tests.support import SMALL, folder_of

SCRIPT = "<img src=x onerror=alert(1)>"


def shown(browser, path):
    """The page's text, once it is known that it loaded whole, with no error and no request."""
    browser.get(path.as_uri())
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = [each["params"]["request"]["url"] for each in events if each["method"] == "Network.requestWillBeSent"]
    assert [url for url in asked if not url.startswith("data:")] == [path.as_uri()]
    assert browser.execute_script("return document.images.length && [...document.images].every(i => i.naturalWidth)")
    return browser.find_element("tag name", "body").text


def test_run_leaves_a_report(browser, finished):
    text, metrics = shown(browser, finished / "report.html"), json.loads((finished / "metrics.json").read_text())
    for part in (
        "synthetic",
        "AP by agent",
        "+ all windows",
        "+ lengths",
        "+ branches",
        "Training",
        "confusions",
        "worst clips",
    ):
        assert part in text
    assert f"{metrics['mAP']:.3f}" in text
    assert metrics["levels"][-1]["mAP"] == metrics["mAP"]


def test_names_stay_text(browser, cli, scenes, trained, tmp_path):
    for name in (SCRIPT, "b"):
        shutil.copytree(folder_of(scenes, "val"), tmp_path / name)
    (tmp_path / "a.csv").write_text(f"path,split,activities\n{SCRIPT},val,\nb,val,C1-C2:P")
    Scores([SCRIPT, "b"], ["C1-C2:P"], np.array([[0.9], [0.1]])).write(tmp_path / f"{SCRIPT}.npz")
    run = shutil.copytree(trained, tmp_path / "$\\x$")
    cli("report", tmp_path / f"{SCRIPT}.npz", run, "--data", tmp_path / "a.csv", "--out", tmp_path / "r.html")
    assert shown(browser, tmp_path / "r.html").count(SCRIPT) == 2


def test_confusions_are_counted_by_kind():
    classes = ["Z1-Z4:C", "Z1-Z4:C+", "Z4-Z1:C", "C1-C2:P"]
    truth = np.array([[1, 0, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0]], bool)
    claimed = np.array([[0, 1, 0, 1], [0, 1, 1, 0], [1, 1, 0, 0], [0, 0, 0, 0]], bool)
    assert confusions(truth, claimed, classes) == {
        Confusion("single against group", "Z1-Z4:C", "Z1-Z4:C+"): 2,
        Confusion("reversed direction", "Z1-Z4:C", "Z4-Z1:C"): 1,
    }


def test_preview_shows_the_flip(cli, scenes, tmp_path):
    settings = [*SMALL, "augment.flip=1", "augment.cutout=0"]
    cli("preview", "tiny", "--data", scenes, "--clips", 1, "--out", tmp_path / "p.png", *settings)
    stored, flipped = np.split(np.asarray(Image.open(tmp_path / "p.png"))[:, :384], 2)
    assert np.array_equal(stored[22:150], flipped[22:150, ::-1])
    cli("preview", "tiny", "--data", scenes, "--out", tmp_path / "p.gif", *settings)
    assert Image.open(tmp_path / "p.gif").n_frames == 8
