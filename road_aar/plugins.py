"""Everything that a plug-in needs to import. docs/your-idea.md describes these names."""

# Importing the first two modules registers the built-in parts. That must happen before a plug-in registers its own,
# so that the plug-in cannot take a built-in name.
import road_aar.data.datasets.opening
import road_aar.models.build  # noqa: F401
from road_aar.augment.policy import TrainingClip
from road_aar.augment.targets import Targets
from road_aar.config.plugin_import import import_file
from road_aar.config.registry import register
from road_aar.data.clips import Clip
from road_aar.data.datasets.base import Dataset, LabelFile, Labels
from road_aar.labels.space import NO_EGO, LabelSpace
from road_aar.models.backbones.base import Backbone
from road_aar.models.heads.base import Head, Prediction
from road_aar.models.losses import Losses

__all__ = [
    "NO_EGO",
    "Backbone",
    "Clip",
    "Dataset",
    "Head",
    "LabelFile",
    "LabelSpace",
    "Labels",
    "Losses",
    "Prediction",
    "Targets",
    "TrainingClip",
    "import_file",
    "register",
]
