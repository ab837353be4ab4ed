"""jaxmarl render"""

from typing import Annotated, Any

import numpy as np

from ..config import Seed
from ..envs import InputError
from ..envs.options import Range, convert
from ..evaluation import episode_states
from .output import output_path, replacing
from .playing import set_up

MAX_FRAMES = 500  # A longer episode is thinned evenly.
LAST_FRAME_SECONDS = 1.0


def run_command(
    folder: str | None = None,
    out: str = "episode.gif",
    seed: str = "0",
    delay: str | None = None,
    frame: str | None = None,
    **flags: Any,
) -> None:
    path = output_path(out, ".gif", ".png")
    animated = path.suffix.lower() == ".gif"
    if (frame if animated else delay) is not None:
        raise InputError(f"--{'frame' if animated else 'delay'} has no effect on {out}")
    seconds = convert(delay or 0.1, Annotated[float, Range(0.02, 60)], "--delay (in seconds)")
    number = convert(seed, Seed, "--seed")
    match = set_up(folder, **flags)
    states = episode_states(match.env, match.player, number)
    if frame is not None:
        states = states[: convert(frame, Annotated[int, Range(0, len(states) - 1)], "--frame") + 1]
    kept = np.unique(np.linspace(0, len(states) - 1, MAX_FRAMES).round().astype(int))
    try:
        images = match.env.draw([states[index] for index in kept])
    except NotImplementedError as error:
        raise InputError(str(error)) from None

    with replacing(path) as scratch:
        if animated:
            durations = [seconds] * (len(images) - 1) + [max(seconds, LAST_FRAME_SECONDS)]
            milliseconds = [round(1000 * duration) for duration in durations]
            images[0].save(
                scratch, save_all=True, append_images=images[1:], duration=milliseconds, loop=0
            )
        else:
            images[-1].save(scratch)
