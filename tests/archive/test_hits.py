"""Cutting the hits, showing them, and having them labelled."""

import json
import re
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import av
import numpy as np
import pytest
from selenium.webdriver.support.wait import WebDriverWait

from road_aar.data.datasets.opening import open_dataset
from tests.support import SMALL, encode, moving

ONE_CLASS = ["--find", "Z1-Z2:C", "--threshold", 0]


@pytest.mark.parametrize("variable_rate", [False, True])
def test_a_cut_shows_the_frames_of_its_stated_times(cli, refused, trained, tmp_path, variable_rate):
    """A frame's brightness is its number."""
    stamps = np.cumsum([0, *np.random.default_rng(0).choice([40, 160] if variable_rate else [100], 59)])
    frames = moving(60) // 64 + 4 * np.arange(60, dtype=np.uint8)[:, None, None, None]
    frames[:, :, :8] = 255
    encode(tmp_path / "a.mp4", frames, stamps=stamps.tolist(), crf="5")
    cli("scan", trained, tmp_path / "a.mp4", "--out", tmp_path / "index", "--segment", 1)
    words = ["search", tmp_path / "index", "--unsure", "--top", 3, "--cut", tmp_path / "cuts", "--margin", 0.33]
    hits = json.loads(cli(*words, "--json").out)[0]["activities"]
    cuts = {float(re.search(r"_([\d.]+)-", path.name)[1]): path for path in (tmp_path / "cuts").iterdir()}
    assert sorted(cuts) == pytest.approx(sorted(max(0, each["start"] - 0.33) for each in hits)) and max(cuts) > 0
    for start, path in cuts.items():
        with av.open(path) as container:
            for frame in container.decode(video=0):
                number = round((frame.to_ndarray(format="rgb24")[:, 16:].mean() - 1) / 4)
                assert number == np.searchsorted(stamps, 1000 * (start + frame.time) + 2, "right") - 1
    path.write_text("mine")
    assert "is not a video that" in refused(*words)
    encode(tmp_path / "a.mp4", moving(9))
    assert "has changed since it was scanned" in refused(*words)


def test_the_page_plays_its_hits_and_names_stay_text(cli, browser, trained, fleet, tmp_path):
    name = 'it\'s <img src=x onerror=alert(1)> "50%" #1?.mp4'
    (fleet / "b.mp4").rename(fleet / name)
    cli("scan", trained, "fleet", "--out", "index")
    cli("search", "index", *ONE_CLASS, "--html", "out/the #1 'page'.html")
    browser.get(Path("out").rename("moved").resolve().joinpath("the #1 'page'.html").as_uri())
    captions = [each.text for each in browser.find_elements("tag name", "figcaption")]
    scores = [float(text.split()[0]) for text in captions]
    assert len(scores) == 3 and scores == sorted(scores, reverse=True) and sum(name in text for text in captions) == 1
    videos = "[...document.querySelectorAll('video')]"
    browser.execute_script(f"{videos}.forEach(video => video.play())")
    WebDriverWait(browser, 20).until(lambda _: browser.execute_script(f"return {videos}.every(v => v.currentTime)"))
    assert browser.execute_script(f"return {videos}.every(v => v.poster.startsWith('data:image/jpeg'))")
    assert browser.get_log("browser") == []


def annotation(choices, **others):
    """As Label Studio exports one."""
    result = [{"type": "choices", "from_name": "activities", "to_name": "video", "value": {"choices": choices}}]
    return {"result": result if choices else [], "was_cancelled": False, "updated_at": "2026-01-01T00:00:00Z"} | others


def test_tasks_come_back_as_clips_to_train_on(cli, refused, trained, fleet):
    cli("scan", trained, "fleet", "--out", "index")
    search = ["search", "index", *ONE_CLASS, "--label-studio", "labelling"]
    cli(*search)
    tasks, interface = (
        json.loads(Path("labelling/tasks.json").read_text()),
        ElementTree.parse("labelling/interface.xml"),
    )
    assert len({each.get("alias") for each in interface.iter("Choice")}) == 64
    for task in tasks:
        with av.open(Path("labelling", unquote(task["data"]["video"].partition("?d=")[2]))) as video:
            assert video.duration / 1e6 == pytest.approx(task["data"]["end"] - task["data"]["start"], abs=0.11)
    assert "No task" in refused("import-labels", "labelling/tasks.json", "--out", "clips.csv")
    tasks[0]["annotations"] = [annotation(["C1-C2:P", "Z1-Z2:K"], updated_at="2026-02-01"), annotation(["Z3-Z1:C"])]
    tasks[1]["annotations"] = [annotation([])]
    tasks[2]["annotations"] = [annotation(["Z3-Z1:C"], was_cancelled=True)]
    Path("labelling/tasks.json").write_text(json.dumps(tasks))
    assert "holds annotations" in refused(*search)
    cli("import-labels", "labelling/tasks.json", "--out", "clips.csv", "--val", 0)
    dataset = open_dataset(Path("clips.csv"))
    assert dataset.ids("train") == ["{path}@{start:g}-{end:g}".format(**task["data"]) for task in tasks[:2]]
    assert dataset.labels("train", dataset.ids("train")).of(["C1-C2:P", "Z1-Z2:K"]).tolist() == [[1, 1], [0, 0]]
    cli("train", trained, "--data", "clips.csv", "--out", "tuned", *SMALL)
    assert "may hold your edits" in refused("import-labels", "labelling/tasks.json", "--out", "clips.csv", "--val", 1)
    Path("short.json").write_text(json.dumps([tasks[0]["data"] | {"activities": "C1-C2:P"}]))
    for export in ("short.json", "clips.csv"):
        assert "export as JSON" in refused("import-labels", export, "--out", "other.csv")
    Path("renamed.json").write_text(json.dumps(tasks).replace('"activities"', '"mine"'))
    assert "no choices named activities" in refused("import-labels", "renamed.json", "--out", "other.csv")
