"""The options of a host world, and how one of its simulators is made."""

import abc
import contextlib
import dataclasses
import functools
import importlib.util
import inspect
import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

import jax

from ..arguments import Arguments, plain
from ..base import Spec, World
from ..options import OptionError, Range
from ..user_code import explained, imported, require


@dataclasses.dataclass(frozen=True)
class HostWorld(World):
    """Describes simulators, and holds none. Subclasses define `open`."""

    max_cycles: Annotated[int, Range(1, 10**9)] = 100_000  # beside the simulator's own limit
    frame_stack: Annotated[int, Range(1, 64)] = 1

    reported: ClassVar[tuple[str, ...]] = ()  # keys of an episode's last info that are metrics

    @abc.abstractmethod
    def open(self, **render: str) -> Any:
        """A new Gymnasium or PettingZoo parallel environment. `render` is its `render_mode`."""

    @property
    def spec(self) -> Spec:
        return self._find_spec()

    @functools.lru_cache(maxsize=64)  # noqa: B019  Each trace makes a new, equal instance.
    def _find_spec(self) -> Spec:
        require("gymnasium", "host")
        from .simulator import Simulator

        with explained("The simulator"), contextlib.closing(Simulator(self)) as simulator:
            simulator.reset(0)
            spec = simulator.spec
        simple = not spec.continuous and all(len(group.heads) == 1 for group in spec.groups)
        return dataclasses.replace(spec, masked=spec.masked or (simple and simulator.masks_in_info))

    def outcome(self, state: Any) -> dict[str, jax.Array]:
        return {name: state.metrics[place] for place, name in enumerate(self.reported)}

    def present(self, state: Any) -> jax.Array:
        return state.present

    @classmethod
    def merged(cls, saved: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        """Arguments are changed one by one. Those of another simulator are dropped."""

        def simulator(options: dict[str, Any]) -> tuple[Any, ...]:
            path = str(options.get("factory"))
            return options.get("id"), factory_path(path) if "." in path else path

        if simulator(saved | changes) != simulator(saved):
            saved = {key: x for key, x in saved.items() if key not in ("id", "factory", "kwargs")}
        return _merged(saved, changes)


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    return {**old, **{key: _merged(old.get(key), value) for key, value in new.items()}}


@dataclasses.dataclass(frozen=True)
class Gymnasium(HostWorld):
    id: str | None = None
    kwargs: Arguments = dataclasses.field(default_factory=Arguments)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.id:
            raise OptionError("id must be given, such as CartPole-v1")

    def open(self, **render: str) -> Any:
        return open_gymnasium(str(self.id), plain(self.kwargs) | render)


@dataclasses.dataclass(frozen=True)
class PettingZoo(HostWorld):
    id: str | None = None
    kwargs: Arguments = dataclasses.field(default_factory=Arguments)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.id:
            raise OptionError("id must be given, such as sisl/pursuit-v6 or mpe2.simple_spread_v4")

    def open(self, **render: str) -> Any:
        pettingzoo, name = require("pettingzoo", "host"), str(self.id)
        family = name.removeprefix("pettingzoo.").replace(".", "/").partition("/")[0]
        package = "mpe2" if family == "mpe2" else f'"pettingzoo[{family}]"'
        known = family in ("mpe2", "atari", "butterfly", "classic", "sisl")
        with explained(f"Making {name}"), _installing(package if known else None):
            if "/" in name:
                return pettingzoo.make("parallel", name, **plain(self.kwargs) | render)
            return imported(f"{name}:parallel_env")(**plain(self.kwargs) | render)


@dataclasses.dataclass(frozen=True)
class Factory(HostWorld):
    factory: str | None = None
    kwargs: Arguments = dataclasses.field(default_factory=Arguments)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "factory", factory_path(self.factory or ""))

    def open(self, **render: str) -> Any:
        return open_factory(str(self.factory), plain(self.kwargs), render)


def open_gymnasium(name: str, arguments: dict[str, Any]) -> Any:
    gymnasium = require("gymnasium", "host")
    if name.startswith("ALE/") or "NoFrameskip" in name:
        require("ale_py", "atari")
    elif name not in gymnasium.registry and importlib.util.find_spec("ale_py"):
        require("ale_py", "atari")  # which registers its games
    if "envs.mujoco" in str(getattr(gymnasium.registry.get(name), "entry_point", "")):
        require("mujoco", "mujoco").set_mju_user_warning(_warn_once)
    with explained(f"Making {name}"):
        # Its checker would repeat ours, and fails on simulators that work.
        return gymnasium.make(name, **{"disable_env_checker": True} | arguments)


@functools.cache
def _warn_once(message: str) -> None:
    """MuJoCo would print it for every simulator, and write a log into the working directory."""
    if "is deprecated" not in message:  # That is for the authors of Gymnasium's models.
        warnings.warn(f"MuJoCo: {message}", stacklevel=1)


def factory_path(path: str) -> str:
    """As `file.py:name` or `package.module:name`, and the same in any working directory."""
    source, _, attribute = path.rpartition(":" if ":" in path else ".")
    if not source or not attribute.isidentifier() or path.endswith(".py"):
        raise OptionError(f"factory must be file.py:name or package.module:name, not {path!r}")
    if source.endswith(".py"):
        source = str(Path(source).expanduser().resolve())
    return f"{source}:{attribute}"


def open_factory(path: str, arguments: dict[str, Any], render: dict[str, str]) -> Any:
    source = Path(path.rpartition(":")[0])
    if source.suffix == ".py" and str(source.parent) not in sys.path:
        sys.path.append(str(source.parent))  # The simulator may import its neighbours at any time.
    factory = imported(path)
    with explained(path):
        if render:
            try:
                inspect.signature(factory).bind_partial(**render)
            except TypeError:
                render = {}  # Its simulator may draw without being told to.
        return factory(**arguments | render)


@contextlib.contextmanager
def _installing(package: str | None) -> Iterator[None]:
    """Adds the install command where a package is missing."""
    try:
        yield
    except Exception as error:
        missing = error if isinstance(error, ModuleNotFoundError) else error.__cause__
        name = missing.name if isinstance(missing, ModuleNotFoundError) else None
        if package is None or name is None or "." in name:  # With a dot, the id is at fault.
            raise
        raise OptionError(f"This needs {name}. Install it with: pip install {package}") from None
