"""Turning text from the source into Markdown for a page in docs/reference/."""

import re
from collections.abc import Iterable, Sequence


def prose(text: str) -> str:
    """Convert a docstring or a help text to Markdown.

    Text between backticks stays as it is. Elsewhere, `*` and `<` are escaped, and `docs/PAGE.md` becomes a link.
    """
    parts = re.split(r"(`[^`]*`)", text)
    for index in range(0, len(parts), 2):
        escaped = re.sub(r"[*<]", r"\\\g<0>", parts[index])
        parts[index] = re.sub(r"docs/([\w/-]+\.md(?:#[\w-]+)?)", r"[\1](../\1)", escaped)
    return "".join(parts)


def sentence(text: str) -> str:
    """Capitalise a help text and end it with a full stop. A first word that may be a name keeps its case."""
    if re.match(r"[a-z]+[ ,:]", text):
        text = text[0].upper() + text[1:]
    return text if not text or text.endswith(".") else f"{text}."


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table. Line breaks in a cell become spaces, and bars are escaped."""
    lines = [" | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) for row in (header, *rows)]
    return "\n".join([f"| {lines[0]} |", "|---" * len(header) + "|", *(f"| {line} |" for line in lines[1:])])
