"""Writes docs/reference/ from the source: `python -m tools.write_reference`, or `make reference`.

tests/test_docs.py fails when the files differ from what this writes.
"""

from pathlib import Path

from tools.reference.commands import commands_page
from tools.reference.python_api import python_page
from tools.reference.settings import settings_page

FOLDER = Path(__file__).parents[1] / "docs/reference"
_NOTICE = "<!-- `make reference` writes this page from the source. Edit the source, and not this file. -->"


def reference_pages() -> dict[Path, str]:
    """Return the Markdown text that each file of the reference should hold."""
    pages = {"commands.md": commands_page(), "settings.md": settings_page(), "python.md": python_page()}
    return {FOLDER / name: "\n\n".join([_NOTICE, *filter(None, blocks)]) + "\n" for name, blocks in pages.items()}


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for path, text in reference_pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
        print(f"Wrote docs/reference/{path.name}")


if __name__ == "__main__":
    main()
