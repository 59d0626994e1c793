"""Hydra composes at the edge; what comes out is typed, frozen dataclasses."""

import copy
import dataclasses
import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from itertools import product
from typing import Any

from hydra import compose as hydra_compose
from hydra import initialize_config_module
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from hydra.utils import get_object
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from avforensics.errors import InputError, first_line

Config = dict[str, Any]  # plain data with every interpolation resolved
GROUPS = ("data", "method", "profile", "visual", "audio", "study", "encoder")
ENCODERS = {"gem_tfl": "edits", "sync_anomaly": "traces"}
DEMO = "avforensics.datasets.demo.Demo"
# Settings that take text, and lists of texts. Hydra's grammar would refuse a bracket and turn 007 into 7.
TEXT = "root|output|cache|run|path|file|face_model|init|videos|exclude|identity"
TEXT += "|model|version|suffix|array|address"
TEXT_LISTS = "also|real|runs|leave_out|held_out|forged"


def compose(overrides: Sequence[str] = (), merged: Config | None = None) -> Config:
    """The defaults with `key=value` overrides, in Hydra's grammar. `merged` goes on top before resolving."""
    typed, overrides = list(overrides), [_quoted(override) for override in overrides]
    if folder := os.environ.get("AVFORENSICS_CONFIGS"):  # a user's own groups
        overrides.append(f"hydra.searchpath=['file://{os.path.abspath(folder)}']")
    with initialize_config_module("avforensics.conf", version_base="1.3"):
        try:
            overrides += _default_profile(overrides)
            overrides += _default_encoder(overrides)
            composed = OmegaConf.merge(hydra_compose("config", overrides), merged or {})
            if missing := sorted(OmegaConf.missing_keys(composed)):
                raise InputError(f"{missing[0]} must be given: add {missing[0]}=...")
            config: Any = OmegaConf.to_container(composed, resolve=True)
            return config | {"overrides": typed}
        except (HydraException, OmegaConfBaseException) as error:
            raise InputError(_explain(error, overrides)) from error


def _groups(overrides: Sequence[str]) -> list[str]:
    """The overrides that choose configs, without those that set values."""
    return [override for override in overrides if override.partition("=")[0] in (*GROUPS, "hydra.searchpath")]


def _default_profile(overrides: Sequence[str]) -> list[str]:
    """Real data gets the most accurate recipe. Generated clips keep the one that needs no download."""
    chosen = {override.partition("=")[0] for override in overrides}
    if "profile" in chosen or not chosen & {"data", "hydra.searchpath"}:
        return []
    plain = hydra_compose("config", _groups(overrides))
    return ["profile=pretrained"] if plain.profile.name == "cpu" and plain.data._target_ != DEMO else []


def _default_encoder(overrides: Sequence[str]) -> list[str]:
    """On their own, these methods learn next to nothing of real generators from pixels and log-mel bands."""
    if {override.partition("=")[0] for override in overrides} & {"visual", "audio", "encoder"}:
        return []
    if "profile=pretrained" not in overrides:
        return []
    chosen = hydra_compose("config", _groups(overrides), return_hydra_config=True).hydra.runtime.choices
    return [f"encoder={ENCODERS[chosen.method]}"] if chosen.method in ENCODERS and not chosen.encoder else []


def _quoted(override: str) -> str:
    """Let a path hold spaces, accents and brackets, which Hydra's grammar would refuse."""
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise InputError(f"expected key=value, not {override!r}")
    if value == "null" or value.startswith(("'", '"', "${")):
        return override
    name = key.lstrip("+").rpartition(".")[2]
    if re.fullmatch(TEXT_LISTS, name) and not re.search(r"""[\[,]\s*['"{]""", value):
        texts = value[1:-1].split(",") if value.startswith("[") and value.endswith("]") else [value]
        return f"{key}=[{','.join(_literal(text.strip()) for text in texts if text.strip())}]"
    is_text = re.fullmatch(TEXT, name) or not (value.startswith(("[", "{")) or _parses(override))
    return f"{key}={_literal(value)}" if equals and is_text else override


def _parses(override: str) -> bool:
    try:
        return bool(OverridesParser.create().parse_overrides([override]))
    except HydraException:
        return False


def refuse_overrides(config: Config, keys: Iterable[str], reason: str) -> None:
    """Raise if the user has set one of these dotted keys, or a key within one: it would have no effect."""
    given = []
    for override in OverridesParser.create().parse_overrides(list(map(_quoted, config["overrides"]))):
        given += [override.key_or_group, *_keys(override.value(), f"{override.key_or_group}.")]
    for key, name in product(keys, given):
        if f"{name}.".startswith(f"{key}."):
            raise InputError(f"{name} cannot be set here: {reason}")


def _literal(text: str) -> str:
    """Hydra's grammar escapes a quote, and the backslashes before one, with a backslash."""
    escaped = re.sub(r"(\\*)('|$)", lambda found: 2 * found[1] + "\\" * len(found[2]) + found[2], text)
    return f"'{escaped}'"


def _explain(error: Exception, overrides: Sequence[str]) -> str:
    pairs = [override.partition("=")[::2] for override in overrides]
    if isinstance(error, MissingConfigException):
        for group, value in pairs:
            if group in GROUPS and value not in (options := choices(group)):
                return f"no {group} named {value!r}{nearest(value, options)}"
    if match := re.search(r"Could not override '([^']+)'", str(error)):
        known = list(_keys(OmegaConf.to_container(hydra_compose("config", _groups(overrides)))))
        return f"no setting named {match[1]!r}{nearest(match[1], known)}"
    return first_line(error if str(error).strip() else error.__cause__ or error)


def choices(group: str) -> list[str]:
    files = resources.files("avforensics.conf").joinpath(group).iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


def nearest(name: str, known: Sequence[str]) -> str:
    same_end = [key for key in known if key.endswith(f".{name}")]
    close = same_end or difflib.get_close_matches(name, known, 1, 0.5)
    return f"; did you mean {close[0]!r}?" if close else f"; there are: {', '.join(known[:20])}"


def _keys(node: Any, prefix: str = "") -> Iterator[str]:
    for key, value in node.items() if isinstance(node, dict) else ():
        yield f"{prefix}{key}"
        yield from _keys(value, f"{prefix}{key}.")


def lookup(config: Config, key: str) -> Any:
    node: Any = config
    for part in key.split("."):
        if not isinstance(node, dict) or part not in node:
            raise InputError(f"no setting named {key!r}{nearest(key, list(_keys(config)))}")
        node = node[part]
    return node


def vary(config: Config, changes: Mapping[str, Any]) -> Config:
    """A copy with some dotted keys set."""
    config = copy.deepcopy(config)
    for key, value in changes.items():
        lookup(config, key)
        parent, _, leaf = key.rpartition(".")
        (lookup(config, parent) if parent else config)[leaf] = value
    return config


def build(node: Config, where: str, kind: Any = None) -> Any:
    """The dataclass that a node names with `_target_`, or else `kind`, with its fields checked.

    Only dataclasses are built, so the config in a run from elsewhere cannot call a function.
    """
    from pydantic import TypeAdapter, ValidationError  # slow to import, and a mistyped option never needs it

    fields = dict(node)
    if target := fields.pop("_target_", None):
        try:
            kind = get_object(target)
        except (ImportError, ValueError) as error:
            raise InputError(f"{where}: cannot import {target}: {error.__cause__ or error}") from error
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        raise InputError(f"{where}._target_ must name a dataclass, not {target!r}")
    try:
        return TypeAdapter(kind).validate_python(fields, extra="forbid")
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join([where, *map(str, fault["loc"])]).lstrip(".")
        given = "" if fault["type"] == "missing" else f" (given: {fault['input']!r})"
        raise InputError(f"{key}: {fault['msg'].lower()}{given}") from error
