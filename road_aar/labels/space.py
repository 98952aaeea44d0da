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
    """The classes that a dataset labels, with their mirror images, specialist branches and ego classes.

    The dataset supplies it, and a config stores it as the section `labels`. The defaults are TACO's. A class is either
    one of the 64 atomic activities, whose mirror image, branch and factors are built in, or a custom class.

    Args:
        classes: the classes that are labelled.
        mirror: what a horizontal flip turns each custom class into; one that is not listed stays as it is.
            None if that is not known.
        branches: the user's own branches, by name. A branch is a subset of the classes for a specialist model.
        ego_classes: what the ego vehicle may do. Empty if the dataset does not label that.
    """

    classes: list[str] = field(default_factory=lambda: list(atomic.CLASSES))
    mirror: dict[str, str] | None = None
    branches: dict[str, list[str]] = field(default_factory=dict)
    ego_classes: list[str] = field(default_factory=lambda: list(atomic.EGO_ACTIONS))

    @cached_property
    def custom_classes(self) -> tuple[str, ...]:
        """Return the labelled classes that are not atomic activities."""
        return tuple(name for name in self.classes if name not in atomic.COLUMN)

    @property
    def has_factors(self) -> bool:
        """Return whether any class is an atomic activity, and so has an agent and a route."""
        return len(self.custom_classes) < len(self.classes)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """Return the class name of each column of a model's logits and of label arrays.

        If any class is an atomic activity, all 64 have a column, followed by the custom classes. The horizontal flip
        can then turn any label into its mirror image, and fine-tuning on a few activities discards no slot.
        """
        return (*(atomic.CLASSES if self.has_factors else ()), *self.custom_classes)

    def columns(self, names: Iterable[str]) -> list[int]:
        """Return the index in `outputs` of each of these class names."""
        column = {name: index for index, name in enumerate(self.outputs)}
        return [column[name] for name in names]

    @cached_property
    def mirror_columns(self) -> list[int] | None:
        """Return the column permutation that turns a clip's labels into those of the horizontally flipped clip.

        Use it as `labels[mirror_columns]`. It is None if the mirror images of the custom classes are not known.
        """
        if self.custom_classes and self.mirror is None:
            return None
        mirror_images = atomic.MIRROR_IMAGES | (self.mirror or {})
        return self.columns(mirror_images.get(name, name) for name in self.outputs)

    @property
    def ego_mirror(self) -> list[int]:
        """Return a lookup table that maps each ego label to the ego label of the horizontally flipped clip."""
        return [self.ego_classes.index(atomic.mirror_place(road)) for road in self.ego_classes]

    @property
    def branch_names(self) -> list[str]:
        """Return `standard`, followed by the names of the specialist branches that have a labelled class.

        The specialist branches are the user's own if there are any, and otherwise the built-in ones.
        """
        return [STANDARD, *(name for name in self.branches or atomic.BRANCHES if self.branch_classes(name))]

    def branch_classes(self, branch: object) -> tuple[str, ...]:
        """Return the labelled classes of `branch`, in the order of `classes`.

        `branch` is a branch's name or a list of class names. Anything else raises `UserError`.
        """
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
        """Return a copy in which only the classes that are in `names` are labelled.

        If a custom class is kept but its mirror image is not, the copy's `mirror` is None.
        """
        mirror = None
        if self.mirror is not None:
            kept = {name: image for name, image in self.mirror.items() if name in names}
            if set(kept.values()) <= set(names):
                mirror = kept
        return replace(self, classes=[name for name in self.classes if name in names], mirror=mirror)

    def classes_by_agent(self) -> dict[str, list[str]]:
        """Return the labelled classes of each of the six agent types, or an empty dict if all classes are custom."""
        types = atomic.AGENT_TYPES if self.has_factors else ()
        return {each: [name for name in atomic.classes_of(each) if name in self.classes] for each in types}


TACO_LABELS = LabelSpace()


def in_standard_order(names: Iterable[str]) -> list[str]:
    """Return the distinct names: atomic activities in the challenge's order, then custom classes in the order given."""
    return sorted(dict.fromkeys(names), key=lambda name: atomic.COLUMN.get(name, len(atomic.COLUMN)))
