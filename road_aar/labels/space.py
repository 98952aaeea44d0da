"""A label space: the classes that a dataset labels, and what is known about them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from road_aar.errors import UserError, suggestion
from road_aar.labels import atomic_activities as atomic
from road_aar.labels.names import class_name

STANDARD = "standard"  # the branch that has every class
NO_EGO = -1  # the ego label of a clip that has none


@dataclass
class LabelSpace:
    """The dataset supplies this, and a config stores it as its section `labels`. The default is TACO's.

    A class is one of the 64 atomic activities, whose mirror image, branch and factors are known, or a custom one.

    Args:
        classes: the classes that are labelled.
        mirror: what a horizontal flip turns each custom class into; one that is not listed stays as it is.
            None if that is not known.
        branches: the user's own branches, by name.
        ego_classes: what the ego vehicle may do. Empty if the dataset does not label that.
    """

    classes: list[str] = field(default_factory=lambda: list(atomic.CLASSES))
    mirror: dict[str, str] | None = None
    branches: dict[str, list[str]] = field(default_factory=dict)
    ego_classes: list[str] = field(default_factory=lambda: list(atomic.EGO_ACTIONS))

    @cached_property
    def custom_classes(self) -> tuple[str, ...]:
        return tuple(name for name in self.classes if name not in atomic.COLUMN)

    @property
    def has_factors(self) -> bool:
        """Whether any class is an atomic activity, and so has an agent and a route."""
        return len(self.custom_classes) < len(self.classes)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """The columns of a model's logits and of label arrays.

        If any class is an atomic activity, all 64 have a column. The flip can then turn any label into its mirror
        image, and fine-tuning on a few of them loses no slot.
        """
        return (*(atomic.CLASSES if self.has_factors else ()), *self.custom_classes)

    def columns(self, names: Iterable[str]) -> list[int]:
        """Where these classes are in `outputs`."""
        column = {name: index for index, name in enumerate(self.outputs)}
        return [column[name] for name in names]

    @cached_property
    def mirror_columns(self) -> list[int] | None:
        """`labels[mirror_columns]` are the labels of the flipped clip. None if the flip's effect is not known."""
        if self.custom_classes and self.mirror is None:
            return None
        images = atomic.MIRROR_IMAGES | (self.mirror or {})
        return self.columns(images.get(name, name) for name in self.outputs)

    @property
    def ego_mirror(self) -> list[int]:
        """`ego_mirror[ego]` is the ego label of the flipped clip."""
        return [self.ego_classes.index(atomic.mirror_place(road)) for road in self.ego_classes]

    @property
    def branch_names(self) -> list[str]:
        """`standard`, and the specialist branches: the user's own, or else those of the atomic activities."""
        return [STANDARD, *(name for name in self.branches or atomic.BRANCHES if self.branch_classes(name))]

    def branch_classes(self, branch: object) -> tuple[str, ...]:
        """The labelled classes of a named branch or of a list of classes, in the order of `classes`."""
        if isinstance(branch, str):
            known: dict[str, Sequence[str]] = {STANDARD: self.classes, **atomic.BRANCHES, **self.branches}
            if branch not in known:
                raise UserError(f"there is no branch {branch}. {suggestion(branch, known)}")
            names = set(known[branch])
        elif isinstance(branch, list) and branch:
            names = {class_name(str(name), self.custom_classes) for name in branch}
        else:
            raise UserError("a branch is a name, or a list of activities such as ['Z1-Z4:C+', 'C1-C2:P'].")
        return tuple(name for name in self.classes if name in names)

    def restricted_to(self, names: Collection[str]) -> Self:
        """The same with only these classes labelled."""
        mirror = self.mirror and {name: image for name, image in self.mirror.items() if name in names}
        if mirror and not set(mirror.values()) <= set(names):
            mirror = None
        return replace(self, classes=[name for name in self.classes if name in names], mirror=mirror)

    def classes_by_agent(self) -> dict[str, list[str]]:
        """The labelled classes of each of the six agents. Empty if the classes have no agents."""
        agents = atomic.AGENTS if self.has_factors else ()
        return {agent: [name for name in atomic.classes_of(agent) if name in self.classes] for agent in agents}


TACO_LABELS = LabelSpace()


def in_standard_order(names: Iterable[str]) -> list[str]:
    """Each name once: atomic activities in the challenge's order, and then custom classes as they came."""
    return sorted(dict.fromkeys(names), key=lambda name: atomic.COLUMN.get(name, len(atomic.COLUMN)))
