"""Reading YAML files and `key=value` overrides into typed dataclasses. A layer is one nested dict of settings."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, cast, get_type_hints

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException

from road_aar.errors import UserError, listing, suggestion
from road_aar.storage.files import user_path
from road_aar.storage.limits import MAX_YAML_BYTES, MAX_YAML_DEPTH, MAX_YAML_NODES, read_limited

Layer = Mapping[str, Any]


def built_in(shipped: str) -> dict[str, Path]:
    """Return the YAML files of a folder that ships with road-aar, such as `configs`, by name without the suffix.

    A wheel has that folder inside the package, and a checkout has it beside the package.
    """
    package = Path(__file__).parents[1]
    folder = package / shipped if (package / shipped).is_dir() else package.parent / shipped
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_yaml(name: str, shipped: str, beside: Path = Path()) -> Path:
    """Return the built-in YAML file `name` of the folder `shipped`, or else the file at the path `beside / name`."""
    known = built_in(shipped)
    if name in known:
        return known[name]
    path = beside / user_path(name)
    if not path.is_file():
        raise UserError(f"{name} is neither a YAML file nor one of the built-in {shipped}: {listing(known, 30)}.")
    return path


def read_yaml(path: Path) -> Layer:
    """Read a YAML file into a nested dict. Raise `UserError` if it is invalid, empty, too large or not a mapping."""
    content = read_limited(path, MAX_YAML_BYTES)
    # Text that is copied from a web page has no-break spaces, which look like those that YAML needs.
    content = re.sub(rb"(?m)(^ *|[:,-])((?:\xc2\xa0 *)+)", lambda m: m[1] + m[2].replace(b"\xc2\xa0", b" "), content)
    with _errors_as_user_errors(str(path)):
        _require_safe_yaml(content)
        loaded = OmegaConf.load(io.BytesIO(content))
    if not isinstance(loaded, DictConfig):
        raise UserError(f"{path} must hold `key: value` lines, not a list.")
    if not loaded:
        raise UserError(f"{path} is empty.")
    return cast(Layer, OmegaConf.to_container(loaded))


def parse_overrides(overrides: Sequence[str]) -> Layer:
    """Parse words such as `train.epochs=10` into a nested dict."""
    if isinstance(overrides, str):
        raise UserError(f"Overrides are a list, such as [{overrides!r}].")
    with _errors_as_user_errors("The command line"):
        for override in overrides:
            key, equals, value = override.partition("=")
            if not (key and equals) or len(re.findall(r"[.\[]", key)) > MAX_YAML_DEPTH:
                raise UserError(
                    f"cannot read {override[:80]!r}. Write a setting as key=value, such as train.epochs=10."
                )
            _require_safe_yaml(value)
        return cast(Layer, OmegaConf.to_container(OmegaConf.from_dotlist(list(overrides))))


def _require_safe_yaml(content: str | bytes) -> None:
    """Raise `UserError` for YAML that is too large or deep with its aliases expanded, or has a base-8 or base-60
    number.
    """
    count, anchors = 0, dict[str | None, int]()
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(content):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise UserError(f"the alias *{event.anchor} is inside its own anchor.")
            count += anchors.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchors[anchor] = count - before
        elif isinstance(event, yaml.ScalarEvent):
            count += 1
            if not event.style and re.fullmatch(r"0[0-9]+|[0-9]+(:[0-9]+)+", event.value):
                raise UserError(
                    f"YAML would read {event.value} in base 8 or 60. Write a plain number, or quote a name."
                )
        if count > MAX_YAML_NODES or len(opened) > MAX_YAML_DEPTH:
            raise UserError(f"it is over the limit of {MAX_YAML_NODES:,} values, or of {MAX_YAML_DEPTH} levels.")


def build[T](schema: type[T], source: str, *layers: Layer) -> T:
    """Merge the layers into an instance of the dataclass `schema`, checking keys and types.

    Later layers win, and `source` names the layers in errors.
    """
    with _errors_as_user_errors(source):
        # OmegaConf would interpolate ${...}, which would let a saved model's config read environment variables.
        for layer in layers:
            for key, value in flatten(layer).items():
                if "${" in str(value):
                    raise UserError(f"{key} holds ${{...}}, which is not filled in. Write the value out.")
        for name, kind in get_type_hints(schema).items():
            if is_dataclass(kind) and any(not isinstance(layer.get(name, {}), Mapping) for layer in layers):
                raise UserError(f"{name} is a section. Give it keys, such as {name}.{fields(kind)[0].name}.")
        return cast(T, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), *map(dict, layers))))


def merged(*layers: Layer) -> dict[str, Any]:
    """Merge nested dicts of settings into one, without validation. Later layers win."""
    return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.merge(*map(dict, layers))))


def flatten(layer: Layer, prefix: str = "") -> dict[str, Any]:
    """Turn nested settings into dotted keys: `{"train": {"lr": 1}}` becomes `{"train.lr": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in layer.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def unflatten(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Turn dotted keys into nested settings: `{"train.lr": 1}` becomes `{"train": {"lr": 1}}`."""
    layer = OmegaConf.create()
    with _errors_as_user_errors("The settings"):
        for key, value in flat.items():
            OmegaConf.update(layer, key, value)
    return cast(dict[str, Any], OmegaConf.to_container(layer))


@contextmanager
def _errors_as_user_errors(source: str) -> Iterator[None]:
    """Turn an error of YAML or OmegaConf into a `UserError` whose message starts with `source`."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{source}: {error}") from error
    except yaml.reader.ReaderError as error:
        raise UserError(f"{source} is not UTF-8 text. Save it as UTF-8.") from error
    except yaml.YAMLError as error:
        reason = re.sub(r'in "<[\w ]+>",', "at", " ".join(str(error).split()))
        raise UserError(f"{source} is not valid YAML: {reason}") from error
    except MissingMandatoryValue as error:
        raise UserError(f"{source}: {error.full_key} is missing.") from error
    except ConfigKeyError as error:
        known = [each.name for each in fields(error.object_type)] if is_dataclass(error.object_type) else []
        advice = suggestion(str(error.key), known)
        if str(error.full_key).startswith(("head.", "loss.", "augment.", "model.")) and "Did you mean" not in advice:
            advice += " A plug-in's own setting is written plugins.NAME.SETTING."
        raise UserError(f"{source}: unknown key {error.full_key}. {advice}") from error
    except (OmegaConfBaseException, OSError, TypeError, ValueError, RecursionError) as error:
        key = getattr(error, "full_key", None)
        raise UserError(f"{source}: {f'{key}: ' if key else ''}{str(error).splitlines()[0]}") from error
