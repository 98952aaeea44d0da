"""The reference of the commands, from the argparse parser.

It reads the parser's actions, because argparse's own help changes with the terminal's width and with Python's version.
"""

import argparse
from collections import Counter
from collections.abc import Iterator

from road_aar.cli.main import build_parser
from tools.reference.markdown import prose, sentence, table

_SHARED_FROM = 5  # An option that this many commands have, with the same help, is described once.


def commands_page() -> list[str]:
    """Return the blocks of commands.md: a list of the commands, the shared options, and a section for each command."""
    commands = dict(_commands(build_parser()))
    counts = Counter(_row(each) for parser in commands.values() for each in _arguments(parser) if each.option_strings)
    shared = [row for row, count in counts.items() if count >= _SHARED_FROM]
    index = [
        [f"[`{name}`](#{name.replace(' ', '-')})", _description(parser).partition("\n\n")[0]]
        for name, parser in commands.items()
    ]
    blocks = [
        "# Commands",
        "`road-aar COMMAND --help` prints the same text. [Settings](settings.md) lists the `key=value` words.",
        table(["Command", "What it does"], index),
        "## Shared options",
        table(["Option", "Meaning"], shared),
    ]
    for name, parser in commands.items():
        arguments = _arguments(parser)
        own = [_row(each) for each in arguments if _row(each) not in shared]
        also = ", ".join(f"`{each.option_strings[-1]}`" for each in arguments if _row(each) in shared)
        blocks += [f"## {name}", _description(parser), f"```text\n{_usage(name, arguments)}\n```"]
        if own:
            blocks.append(table(["Argument", "Meaning"], own))
        if also:
            blocks.append(f"[Shared options](#shared-options): {also}.")
    return blocks


def _commands(parser: argparse.ArgumentParser, prefix: str = "") -> Iterator[tuple[str, argparse.ArgumentParser]]:
    """Yield the full name and the parser of every command, including nested ones such as `events train`."""
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    if not groups:
        yield prefix.strip(), parser
    for group in groups:
        for name, inner in group.choices.items():
            yield from _commands(inner, f"{prefix} {name}")


def _description(parser: argparse.ArgumentParser) -> str:
    return prose(sentence((parser.description or "").strip()))


def _arguments(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    """List a command's arguments, the positional ones first, without --help and hidden ones."""
    shown = [each for each in parser._actions if each.dest != "help" and each.help != argparse.SUPPRESS]
    return sorted(shown, key=lambda action: bool(action.option_strings))


def _usage(name: str, arguments: list[argparse.Action]) -> str:
    """Return a command's usage line, with its required arguments written out."""
    required = [_syntax(each) for each in arguments if each.required and each.nargs != "*"]
    trailing = [_syntax(each) for each in arguments if not each.option_strings and each.nargs == "*"]
    return " ".join(["road-aar", name, *required, "[options]", *trailing])


def _syntax(action: argparse.Action) -> str:
    """Return an argument as the user writes it, such as `--size H W` or `VIDEO ...`."""
    if action.metavar:
        value = " ".join(action.metavar) if isinstance(action.metavar, tuple) else action.metavar
    elif action.choices:
        value = "{" + ",".join(map(str, action.choices)) + "}"
    else:
        value = action.dest.upper()
    forms = {0: "", "?": f"[{value}]", "*": f"[{value} ...]", "+": f"{value} ..."}
    return " ".join([*action.option_strings[-1:], forms.get(action.nargs, value)]).strip()


def _row(action: argparse.Action) -> tuple[str, str]:
    """Return an argument's syntax and its help, with `%(default)s` filled in, as the two cells of a table's row."""
    return f"`{_syntax(action)}`", prose(sentence((action.help or "") % vars(action)))
