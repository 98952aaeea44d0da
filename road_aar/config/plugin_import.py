"""Importing plug-ins: those that are installed, and single files that the user names."""

import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from road_aar.errors import UserError
from road_aar.storage.files import user_path
from road_aar.storage.fingerprints import fingerprint

ENTRY_POINT_GROUP = "road_aar.plugins"
_FILE_MODULE = "road_aar_plugin_"  # The module name of every plug-in file starts with this.

_imported_installed = False


def import_installed() -> None:
    """Import the module of every entry point in `ENTRY_POINT_GROUP`, once."""
    global _imported_installed
    if _imported_installed:
        return
    _imported_installed = True  # This is set first, since a plug-in may look a part up while it is being imported.
    try:
        for point in entry_points(group=ENTRY_POINT_GROUP):
            with _explaining_failure(f"{point.value}, of the package {point.dist.name if point.dist else point.name},"):
                point.load()
    except UserError:
        _imported_installed = False
        raise


def import_file(file: str | os.PathLike[str]) -> None:
    """Run a Python file that registers plug-ins. A second call with the same file does nothing."""
    path = user_path(file)
    name = _FILE_MODULE + fingerprint(str(path.resolve()))
    spec = importlib.util.spec_from_file_location(name, path)
    if not (path.is_file() and path.suffix == ".py" and spec):
        raise UserError(f"There is no Python file {path}. A plug-in is a .py file, or an installed package.")
    if name in sys.modules:
        return
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    module.__given_path__ = path  # type: ignore[attr-defined]
    try:
        with _explaining_failure(str(path)):
            # Compile the source, because cached bytecode can miss an edit that is made within a second.
            exec(compile(path.read_bytes(), path.resolve(), "exec"), vars(module))
    except UserError:
        del sys.modules[name]
        raise


def imported_files() -> list[Path]:
    """List the plug-in files that `import_file` has run, with their paths as the user gave them."""
    return [module.__given_path__ for name, module in list(sys.modules.items()) if name.startswith(_FILE_MODULE)]


def origin_of(code: Callable[..., Any]) -> str:
    """Return the name of the file or package that defines a class or function, or "" if road-aar itself does."""
    module = (code.func if isinstance(code, partial) else code).__module__
    package = module.partition(".")[0]
    if package == "road_aar":
        return ""
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file).name if file and (package == "__main__" or package.startswith(_FILE_MODULE)) else package


@contextmanager
def _explaining_failure(plugin: str) -> Iterator[None]:
    """Turn any exception from importing `plugin` into a `UserError` that gives the line and the cause."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # the user's code may fail in any way
        frames = traceback.extract_tb(error.__traceback__)
        line = next((f"line {frame.lineno}: " for frame in frames if frame.name == "<module>"), "")
        raise UserError(f"The plug-in {plugin} failed to import: {line}{type(error).__name__}: {error}") from error
