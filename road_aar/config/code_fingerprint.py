"""Hashing a plug-in's source code, so that a run which was trained with other code is noticed."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from road_aar.storage.fingerprints import fingerprint


def code_fingerprint(code: Callable[..., Any]) -> str:
    """Return a hash of the source of a class or function, and of whatever it uses from its own file.

    Comments, the rest of that file and code in other files do not affect the hash. The result is empty if there is
    no source, as at an interactive prompt.
    """
    code = code.func if isinstance(code, partial) else code
    file = getattr(sys.modules.get(code.__module__), "__file__", None)
    try:
        tree = ast.parse(Path(file).read_bytes() if file else textwrap.dedent(inspect.getsource(code)))
    except OSError, TypeError, SyntaxError:
        return ""
    needed, used = {code.__qualname__.partition(".")[0]}, set[ast.stmt]()
    while found := {each for each in tree.body if each not in used and needed & _defined_names(each)}:
        used |= found
        needed |= {node.id for each in found for node in ast.walk(each) if isinstance(node, ast.Name)}
    return fingerprint([ast.unparse(statement) for statement in tree.body if statement in used])


def _defined_names(statement: ast.stmt) -> set[str]:
    """Return the names that a top-level statement binds by `def`, `class` or assignment."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    nodes = list(ast.walk(statement))
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return assigned | {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
