"""The reference of the Python API, from the signatures and docstrings of the exported names."""

import ast
import inspect
import re
import textwrap
from annotationlib import Format
from collections.abc import Callable, Sequence
from typing import Any

import road_aar
from road_aar import api, plugins
from road_aar.archive.hits import Hit
from road_aar.archive.scanning import ScanSummary
from road_aar.inference.recognition import Agent, Box, Sighting
from tools.reference.markdown import prose, table

# The methods and properties that are part of the API. The classes' other ones serve the command line.
_MEMBERS = {
    road_aar.Recogniser: ("score",),
    road_aar.Recognition: ("scores", "sightings", "agents"),
    road_aar.Scores: ("write",),
    Sighting: ("description",),
    plugins.Head: ("forward", "loss_weights", "losses", "row_names"),
}
# The exported functions take or return these, which a user never has to import.
_OTHER_TYPES = (api.DataOptions, Sighting, Agent, Box, Hit, ScanSummary)
_PLUGIN_TYPES = (plugins.Head, plugins.Prediction, plugins.Targets, plugins.Losses, plugins.Backbone)
_CONSTANTS = {"NO_EGO": "The ego label of a clip that has none."}  # A constant cannot have a docstring.


def python_page() -> list[str]:
    """Return the blocks of python.md: the names of `road_aar`, the types that they use, and those for plug-ins."""
    exported = [getattr(road_aar, name) for name in road_aar.__all__]
    blocks = [
        "# Python API",
        "Import these names from `road_aar`. [Your own video](../your-video.md#python) has an example.",
        "## Functions",
    ]
    for function in filter(inspect.isfunction, exported):
        blocks += _function(function.__name__, function, "###")
    blocks.append("## Classes")
    for each in filter(inspect.isclass, exported):
        blocks += _class(each)
    blocks.append("## Types of arguments and results")
    for each in _OTHER_TYPES:
        blocks += _class(each)
    rows = [[f"`{name}`", _CONSTANTS.get(name) or _summary(getattr(plugins, name))] for name in plugins.__all__]
    return [
        *blocks,
        "## Names for plug-ins",
        "Import these from `road_aar.plugins`. [Plug-ins](../your-idea.md#plug-ins) shows them in use.",
        table(["Name", "What it is"], rows),
        "In the shapes below, B counts clips, K the label space's outputs, and M the frames that have a mask.",
        *(block for each in _PLUGIN_TYPES for block in _class(each)),
    ]


def _function(name: str, function: Callable[..., Any], heading: str) -> list[str]:
    """Return the heading, the signature and the docstring of a function or a method."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    signature = signature.replace(parameters=[each for each in signature.parameters.values() if each.name != "self"])
    text = signature.format(max_width=100 - len(name), quote_annotation_strings=False)
    return [f"{heading} `{name}`", f"```text\n{name}{text}\n```", _docstring(function)]


def _class(documented: type) -> list[str]:
    """Return the heading, the docstring and the attributes of a class, and then its documented members."""
    blocks = [f"### `{documented.__name__}`", _docstring(documented)]
    if attributes := _attributes(documented):
        blocks.append("\n".join(["```text", *attributes, "```"]))
    for name in _MEMBERS.get(documented, ()):
        member, full_name = getattr(documented, name), f"{documented.__name__}.{name}"
        if isinstance(member, property):
            blocks += [f"#### `{full_name}`", f"A property. {_docstring(member.fget)}".strip()]
        else:
            blocks += _function(full_name, member, "####")
    return blocks


def _attributes(documented: type) -> Sequence[str]:
    """List the public annotated attributes of a class and of its `__init__`, each with its comment in the source."""
    source = textwrap.dedent(inspect.getsource(documented))
    body = ast.parse(source).body[0].body
    in_init = [each for node in body if getattr(node, "name", "") == "__init__" for each in node.body]
    lines = []
    for node in (*body, *in_init):
        if isinstance(node, ast.AnnAssign):
            name = ast.unparse(node.target).removeprefix("self.")
            comment = source.splitlines()[node.end_lineno - 1][node.end_col_offset :]
            if not name.startswith("_"):
                lines.append(f"{name}: {ast.unparse(node.annotation)}{comment}")
    return lines


def _docstring(documented: Any) -> str:
    """Return the docstring as Markdown. It is read from the source, since dataclasses make one up if there is none."""
    node = ast.parse(textwrap.dedent(inspect.getsource(documented))).body[0]
    # The entries of an indented section, such as "Attributes:", become a list.
    return prose(re.sub(r"(?m)^    (\w+): ", r"- `\1`: ", ast.get_docstring(node) or ""))


def _summary(documented: Any) -> str:
    return _docstring(documented).partition("\n\n")[0]
