"""This installation: its version, and whether FLAIR's JaxMARL has been installed over it."""

import sys
from pathlib import Path

__version__ = "0.5.1"

_THEIR_FILES = ("registration.py", "environments/multi_agent_env.py")


def mixed_installation() -> str:
    """What to tell the user if the imported package holds their files too, or nothing."""
    for folder in sys.modules["jaxmarl"].__path__:
        if all(Path(folder, name).is_file() for name in _THEIR_FILES):
            return (
                f"{folder} holds FLAIR's JaxMARL, another project with the same import name. Keep "
                "the two in separate environments. To mend this one, run `pip uninstall jaxmarl "
                "jaxmarl-trainer`, and install one of them again."
            )
    return ""
