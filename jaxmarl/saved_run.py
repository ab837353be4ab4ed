"""Reads what a checkpoint says of its run, and keeps the run's folder from running code."""

import dataclasses
import inspect
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from . import algorithms
from .algorithms.options import ALGORITHMS
from .envs import AgentGroup, InputError, Spec, registry
from .envs.arguments import frozen
from .envs.user_code import imported, is_library
from .trees import section


def spec_to_notes(spec: Spec) -> dict[str, Any]:
    return dataclasses.asdict(spec)


def spec_from_notes(notes: dict[str, Any]) -> Spec:
    groups = tuple(AgentGroup(**frozen(group)) for group in notes["groups"])
    return dataclasses.replace(Spec(**notes), groups=groups)


def saved_algorithm(config: dict[str, Any], spec: Spec) -> Any:
    options = dict(config["algo"])
    return algorithms.build(ALGORITHMS[options.pop("name")].from_mapping(options), spec)


def require_code_outside(config: Mapping[str, Any], run: Path, named: Collection[str] = ()) -> None:
    """Refuses a saved world that would run code of the folder's choosing.

    That is code inside the folder, or a library's function called with the folder's arguments.
    `named` are the dotted keys that the user has just given, and so vouches for.
    """
    stages = config.get("stages")
    sections = (
        {f"stages.{n}.env": one for n, one in enumerate(stages)} if isinstance(stages, list) else {}
    )
    for place, holder in (sections | {"env": config}).items():
        if isinstance(holder, Mapping):
            _require_safe(section(holder, "env"), place, run, named)


def _require_safe(env: dict[str, Any], place: str, run: Path, named: Collection[str]) -> None:
    for key in ("name", "id", "factory"):
        if f"{place}.{key}" in named or not (path := str(env.get(key) or "")):
            continue
        remedy = f"If you trust it, pass --config.{place}.{key}={path}"
        source = f"{path}:" if key == "id" and ":" not in path else path  # a PettingZoo module
        if key == "factory" and ":" not in path:
            source = ":".join(path.rsplit(".", 1))
        if any(file.is_relative_to(run.resolve()) for file in registry.source_of(source)):
            raise InputError(
                f"The world of {run} is code inside that folder, which is not run unasked. {remedy}"
            )
        if key == "factory" and not _makes_simulators(imported(source)):
            raise InputError(f"{run} names a library's function, not called unasked. {remedy}")


def _makes_simulators(factory: Any) -> bool:
    """An environment's class, or the user's own function."""
    if isinstance(factory, type):
        return hasattr(factory, "step") and hasattr(factory, "reset")
    return inspect.isfunction(factory) and not is_library(factory.__code__.co_filename)
