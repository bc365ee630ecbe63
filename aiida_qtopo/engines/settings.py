"""A protocol, plus the user's overrides, as one dictionary."""

import copy
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from aiida.engine import CalcJob
from ruamel.yaml import YAML

from aiida_qtopo.errors import Refusal

Settings = dict[str, Any]

PROTOCOLS = ("fast", "balanced", "paper")
DEFAULT_PROTOCOL = "balanced"
DFT_STEPS = ("spin_polarised", "relax", "ground_state", "bands", "states")
STEPS = (*DFT_STEPS, "analysis")

# These are written unquoted into the job script.
_SCHEDULER_NAMES = ("queue_name", "account", "qos")


def merge(*layers: Mapping[str, Any]) -> Settings:
    """Nested dictionaries laid over one another, the last on top."""
    merged: Settings = {}
    for layer in layers:
        for key, value in layer.items():
            both_nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = merge(merged[key], value) if both_nested else copy.deepcopy(value)
    return merged


def for_step(section: Mapping[str, Any], step: str) -> Settings:
    """What `options` or `parameters` say for one step."""
    return merge(section.get("all", {}), section.get(step, {}))


def load_settings(engine_file: Path, protocol: str, overrides: Mapping[str, Any]) -> Settings:
    if protocol not in PROTOCOLS:
        raise Refusal(f"There is no protocol `{protocol}`. Choose from {', '.join(PROTOCOLS)}.")
    files = [YAML(typ="safe").load(path) for path in (Path(__file__).with_name("protocols.yaml"), engine_file)]
    settings = merge(*(layer for file in files for layer in (file["default"], file["protocols"][protocol])))
    _check_overrides(overrides, settings)

    # A user's value for all steps outranks the protocol's value for one step.
    by_step = {
        section: {
            step: merge(*(for_step(source.get(section, {}), step) for source in (settings, overrides)))
            for step in steps
        }
        for section, steps in (("options", STEPS), ("parameters", DFT_STEPS))
    }
    # The analysis is one process, whatever the DFT steps get.
    if "resources" not in overrides.get("options", {}).get("analysis", {}):
        by_step["options"]["analysis"].pop("resources", None)
    return merge(settings, overrides) | by_step | {"protocol": protocol}


def _check_overrides(overrides: Mapping[str, Any], settings: Settings) -> None:
    _check_like(overrides, settings, "")
    for section in ("magnetism", "source_geometry"):
        _check_like(overrides.get(section, {}), settings[section], f"{section}.")
    for section, steps in (("options", STEPS), ("parameters", DFT_STEPS)):
        _check_like(overrides.get(section, {}), dict.fromkeys(("all", *steps), {}), f"{section}.")  # noqa: RUF024
    for step, options in overrides.get("options", {}).items():
        check_names(options, CalcJob.spec().inputs["metadata"]["options"], f"options.{step}.")
        for name in _SCHEDULER_NAMES:
            if name in options and not re.fullmatch(r"[\w.,:@+/=-]+", str(options[name])):
                raise Refusal(f"{options[name]!r} is not a valid {name}: use letters, digits and . , : @ + / = - only.")


def check_names(given: Iterable[str], known: Iterable[str], prefix: str) -> None:
    """A misspelt setting would otherwise be ignored."""
    if unknown := sorted(set(given) - set(known)):
        raise Refusal(f"There is no setting `{prefix}{unknown[0]}`. Choose from: {', '.join(sorted(known))}.")


def _check_like(given: Mapping[str, Any], defaults: Mapping[str, Any], prefix: str) -> None:
    check_names(given, defaults, prefix)
    for name, value in given.items():
        default = defaults[name]
        if isinstance(default, Mapping):
            expected, valid = "a mapping", isinstance(value, Mapping)
        elif isinstance(default, bool):
            expected, valid = "true or false", isinstance(value, bool)
        elif isinstance(default, int | float):
            expected, valid = "a positive number", isinstance(value, int | float) and value > 0
        else:
            continue
        if not valid:
            raise Refusal(f"The setting `{prefix}{name}` must be {expected}, not {value!r}.")
