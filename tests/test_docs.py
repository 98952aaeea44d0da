"""Checks of the docs: every example runs or is marked, no link is dead, and the reference matches the source.

The examples of a page run in their order. Full-size models are replaced by the demo's, and training is cut short.
"""

import ast
import re
import shlex
import shutil
from collections import Counter
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pytest
import yaml

import road_aar
from road_aar.cli.main import build_parser
from road_aar.data.datasets.labels_file import read_labels_file
from road_aar.ensemble.fusion import fusion_tree
from road_aar.ensemble.recipe import load_recipe
from road_aar.storage.model_locations import resolve_model_file
from tests.data.layouts import write_nuscenes, write_oats
from tests.events.formats import bin_file
from tests.support import REPOSITORY, SMALL, lossless, write_export
from tests.tracks.painting import paint, walker
from tools.write_reference import reference_pages

README = REPOSITORY / "README.md"
PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")])
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
NOT_SHELL = ("python", "yaml", "toml", "csv", "text")  # A block with any other tag, or with none, holds commands.
NEEDS = ("a dataset", "a GPU", "a network", "a long time", "a checkpoint")
STAND_INS = {
    r"\b(paper|best)\b(?!\.safetensors)": "demo",
    "x3d_m": "tiny",
    r"run (nuscenes|oats)\b(.*)": r"run demo\2 tiny.lengths=[8] tiny.branches=[standard]",
    "nuscenes_from_taco": "tiny",
    "MODEL": "out/runs/tiny-standard-8",
    "x3d-standard-16": "tiny-standard-8",
    r"--clips \d+ \d+ \d+": "--clips 8 3 2",
    r"synth --out (scenes|listed)": r"\g<0> --frames 2 --size 16 48",
    r"--out scenes --frames": "--out scenes --clips 1 1 1 --frames",
    r"synth --out streets": r"\g<0> --clips 1 1 1",
    r"synth --out towns": r"\g<0> --clips 8 1 1 --frames 2",
    r"--seeds 3": "--seeds 1",
    r"epochs=\d+": "epochs=1",
}


class Command(NamedTuple):
    line: str  # without its comment
    needs: list[str]  # why it cannot run in the tests; empty if it can


def commands_in(language, block):
    """List a block's shell commands. `# needs: ...` marks its own line or, standing alone, the rest of the block."""
    commands, for_the_rest = [], []
    if language in NOT_SHELL:
        return commands
    for text in block.replace("\\\n", " ").splitlines():
        line, _, comment = (each.strip() for each in f" {text}".partition(" #"))
        needs = comment.removeprefix("needs: ").split(", ") if comment.startswith("needs: ") else []
        if line:
            commands.append(Command(line, needs or for_the_rest))
        elif needs:
            for_the_rest = needs
    return commands


def commands_of(page):
    return [command for block in BLOCK.findall(page.read_text()) for command in commands_in(*block)]


def runnable_lines(page):
    return [line for line, needs in commands_of(page) if line.startswith("road-aar ") and not needs]


def has_examples(page):
    return runnable_lines(page) or {"python", "yaml"} & {language for language, _ in BLOCK.findall(page.read_text())}


def name_of(page):
    return page.stem


@pytest.fixture
def folder(finished, scenes, painted_detector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("road_aar.ensemble.fitting.FOLDS", 3)  # there are seven val clips
    (tmp_path / "TACO").symlink_to(scenes)
    shutil.copytree(finished, tmp_path / "out")  # so that `run` has nothing left to train
    shutil.copytree(finished, tmp_path / "out/demo")
    write_nuscenes(tmp_path / "NUSCENES", complete=True)
    lossless(tmp_path / "drive.mp4", paint([walker], rate=2), 2)
    lossless(tmp_path / "fleet/1.mp4", paint([walker], rate=1), 1)
    write_export(tmp_path / "export.json", tmp_path / "fleet/1.mp4")
    (tmp_path / "gt.txt").write_text("1,1,300,120,30,90,1,1,1")
    write_oats(tmp_path / "OATS")
    for split, digit in np.ndindex(2, 4):
        path = tmp_path / "NMNIST" / ("train", "test")[split] / str(digit) / "1.bin"
        path.parent.mkdir(parents=True)
        path.write_bytes(bin_file([(0, digit, 1, 1)]))
    return tmp_path


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=name_of)
def test_the_examples_run(page, cli, folder, trained):
    # The README repeats some commands of the guides, which run there.
    repeated = {line for other in PAGES if other != page for line in runnable_lines(other)}
    to_run = set(runnable_lines(page)) - (repeated if page == README else set())
    for language, block in BLOCK.findall(page.read_text()):
        if named := re.match(r"# (\w+\.(py|yaml))\n", block):  # a file for the reader to save
            (folder / named[1]).write_text(block)
        elif language == "python":
            exec(block, {})
        elif block.startswith("classes:"):
            (folder / "own.yaml").write_text(block)
            assert read_labels_file(folder / "own.yaml").mirror_columns
        elif language == "yaml":
            shutil.copy(resolve_model_file(trained), "official.safetensors")
            (folder / "recipe.yaml").write_text(block)
            assert fusion_tree(load_recipe("recipe.yaml")).member_epochs()
        for line, _ in commands_in(language, block):
            if line in to_run:
                cli(*at_a_tiny_size(line))


def at_a_tiny_size(line):
    """Return the arguments of a `road-aar` command, changed to use the stand-ins and to train briefly."""
    for pattern, stand_in in STAND_INS.items():
        line = re.sub(pattern, stand_in, line)
    words = shlex.split(line.replace("MINE", "TACO"))[1:]
    if words[:2] == ["events", "train"]:
        return [*words, "train.epochs=1"]
    if words[0] in ("train", "run", "ensemble", "fit", "distill", "sweep") and not words[1].endswith(".yaml"):
        return [*words, *SMALL]
    return words


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_command_runs_or_says_what_it_needs(page):
    run_by_ci = (REPOSITORY / ".ci/run").read_text().splitlines()
    for line, needs in commands_of(page):
        assert needs or line.startswith("road-aar ") or line in run_by_ci, f"Add `# needs: ...` to: {line}"
        assert set(needs) <= set(NEEDS), line
        # A command that cannot run here must still name options, tools and targets that exist.
        if ours := re.search(r"(?:^road-aar|-m road_aar) (.*)|--wrap 'road-aar (.*)'", line):
            _, rest = build_parser().parse_known_args(shlex.split(ours[1] or ours[2]))
            assert all(re.match(r"[\w.]+=", word) for word in rest), line
        elif tool := re.match(r"python -m (\S+)", line):
            assert find_spec(tool[1]), line
        elif target := re.match(r"make (\w+)", line):
            assert f"\n{target[1]}:" in (REPOSITORY / "Makefile").read_text(), line


def test_no_two_pages_run_the_same_command():
    counts = Counter(line for page in PAGES if page != README for line in set(runnable_lines(page)))
    assert [line for line, count in counts.items() if count > 1] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_link_is_dead(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", BLOCK.sub("", page.read_text())):
        target, _, anchor = link.partition("#")
        path = page.parent / target if target else page
        assert path.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text()), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings], link


def test_the_reference_is_up_to_date():
    stale = [path.name for path, text in reference_pages().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "Run `make reference`."


def test_the_quoted_errors_are_in_the_source():
    trees = (ast.parse(path.read_bytes()) for path in REPOSITORY.glob("road_aar/**/*.py"))
    strings = [str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    source = "\n".join([*strings, (REPOSITORY / "Makefile").read_text()])
    first_cells = re.findall(r"^\| (`.*?`) \|", (REPOSITORY / "docs/errors.md").read_text(), re.MULTILINE)
    phrases = [part.strip() for quote in re.findall(r"`(.*?)`", " ".join(first_cells)) for part in quote.split("...")]
    assert phrases
    assert [phrase for phrase in phrases if phrase not in source] == []


def test_the_architecture_page_lists_every_package():
    listed = re.findall(r"^\| `(\w+)(?:/|\.py)` \|", (REPOSITORY / "docs/architecture.md").read_text(), re.MULTILINE)
    packages = [path.parent.name for path in REPOSITORY.glob("road_aar/*/__init__.py")]
    modules = [path.stem for path in REPOSITORY.glob("road_aar/[!_]*.py")]
    assert sorted(listed) == sorted([*packages, *modules])


def test_the_citation_has_the_current_version():
    assert yaml.safe_load((REPOSITORY / "CITATION.cff").read_bytes())["version"] == road_aar.__version__
