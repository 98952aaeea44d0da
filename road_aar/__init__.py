"""Atomic activity recognition in driving video. docs/your-video.md describes the Python API that is exported here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from road_aar.api import evaluate, fuse, load, predict, scan, search, train
    from road_aar.errors import UserError
    from road_aar.inference.recognition import Recognition
    from road_aar.pipeline.recognizer import Recogniser
    from road_aar.scoring.scores import Scores

__version__ = "0.1.0"
__all__ = [
    "Recogniser",
    "Recognition",
    "Scores",
    "UserError",
    "evaluate",
    "fuse",
    "load",
    "predict",
    "scan",
    "search",
    "train",
]

# These modules define the public classes. Every other public name comes from `api`.
_DEFINING_MODULES = {
    "Recogniser": "pipeline.recognizer",
    "Recognition": "inference.recognition",
    "Scores": "scoring.scores",
    "UserError": "errors",
}


def __getattr__(name: str) -> Any:
    """Import and return a public name on first use, so that commands which run no model start without torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__} has no attribute {name}")
    return getattr(import_module(f"{__name__}.{_DEFINING_MODULES.get(name, 'api')}"), name)
