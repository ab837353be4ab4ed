"""One file for each experiment. `get_config()` gives a ConfigDict whose fields may be changed."""

from typing import Any

from ml_collections import ConfigDict

SECTIONS = ("env", "algo", "replay", "sweep", "warm_start", "record")


def experiment(**values: Any) -> ConfigDict:
    """Types are checked when the config is used, so that `total_steps = 2e6` is welcome."""
    config = ConfigDict(type_safe=False)
    sections: dict[str, Any] = {name: {} for name in SECTIONS}
    for key, value in (sections | values).items():
        config[key] = ConfigDict(value, type_safe=False) if isinstance(value, dict) else value
    return config
