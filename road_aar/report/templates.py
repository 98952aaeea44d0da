"""Rendering Jinja templates, so that a user's text is never read as markup.

HTML and XML templates escape every value. Markdown templates must escape a value with the `text` filter.
"""

import base64
from pathlib import Path

import jinja2

from road_aar.labels.names import in_words
from road_aar.scoring.tables import markdown_text
from road_aar.storage.files import write_bytes


def write_from_template(package: str, name: str, out: Path, /, **content: object) -> None:
    """Render the template file `name` of `package` with the variables in `content`, and write it to `out`."""
    write_bytes(out, filled_template(package, name, **content).encode(errors="replace"))


def filled_template(package: str, name: str, /, **content: object) -> str:
    """Render the template file `name` of `package` with the variables in `content`, and return the text.

    Templates get three filters: `words` turns a class name into a phrase, `figure` formats a number with three
    decimals (None as a dash), and `text` escapes Markdown.
    """
    loader, is_markup = jinja2.PackageLoader(package, "."), not name.endswith(".md")
    templates = jinja2.Environment(loader=loader, autoescape=is_markup, trim_blocks=True)
    templates.filters |= {"words": in_words, "figure": lambda value: "-" if value is None else f"{value:.3f}"}
    templates.filters["text"] = markdown_text
    return templates.get_template(name).render(content)


def data_url(content: bytes, kind: str) -> str:
    """Return a base64 data URL that embeds an image in a page. `kind` is its MIME subtype, such as `png`."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
