"""Filling in a template of HTML or XML. Every value is escaped, so that a user's text stays text."""

import base64
from pathlib import Path

import jinja2

from road_aar.labels.names import in_words
from road_aar.storage.files import write_bytes


def write_from_template(package: str, name: str, out: Path, **content: object) -> None:
    templates = jinja2.Environment(loader=jinja2.PackageLoader(package, "."), autoescape=True, trim_blocks=True)
    templates.filters |= {"words": in_words, "figure": lambda value: "-" if value is None else f"{value:.3f}"}
    write_bytes(out, templates.get_template(name).render(content).encode(errors="replace"))


def data_address(content: bytes, kind: str) -> str:
    """Of an image that is held in the page itself."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
