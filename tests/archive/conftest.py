import json

import pytest

from tests.support import encode, moving


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    """Three short videos, in a folder `fleet` of the working folder."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["b.mp4", "a/2.mp4", "a-b.mp4"]):
        encode(tmp_path / "fleet" / name, moving(20 + 5 * seed, seed))
    return tmp_path / "fleet"


@pytest.fixture
def agrees(cli, trained):
    """Checks that `search` in `index` gives what `recognize` gives for `fleet`."""

    def check(status=0):
        words = ["--threshold", 0, "--json"]
        outputs = cli("search", "index", *words).out, cli("recognize", trained, "fleet", *words, status=status).out
        found, expected = ([(each["input"], each["activities"]) for each in json.loads(text)] for text in outputs)
        assert found == expected

    return check
