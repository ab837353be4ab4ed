"""Training steps/s against the number of environments and of seeds. No peers, no downloads.

    python -m benchmarks.scaling [--minutes 8]

Each iteration makes one update of the config's batch, however many environments it steps. Each
point has a process of its own and an equal share of the time left. One that needs more time or
memory is reported as such.
"""

import argparse
import json
import subprocess
import sys
import time

from .processes import ROOT

ENVS, SEEDS = (256, 4096, 65_536), (4, 64, 1024)
WORLDS = {"spread": ({}, 1), "rail": ({"env.num_maps": 60}, 20)}  # changes; replay rows per step
SECONDS = 2


def measure(world: str, envs: int, seeds: int) -> str:
    from jaxmarl.envs import InputError

    from .ours import Timer

    changes, rows = WORLDS[world]
    sizes = {"num_envs": envs, "num_seeds": seeds, "replay.capacity": max(4 * envs * rows, 20_000)}
    try:
        timer = Timer(
            world, changes | sizes | {"algo.update_every": envs, "algo.warmup_steps": 2 * envs}
        )
    except InputError as error:
        return str(error).partition(":")[0]
    rate = timer.rate(envs * int(SECONDS / timer.iterate(2) * 2))
    where = timer.program.placement.describe()
    return f"{rate:>12,.0f} steps/s after {timer.compile_seconds:.0f} s of compiling, on {where}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--point", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.point:
        print(measure(*json.loads(args.point)))
        return
    sizes = [*((envs, 1) for envs in ENVS), *((64, seeds) for seeds in SEEDS)]
    points = [(world, *size) for world in WORLDS for size in sizes]
    deadline = time.monotonic() + 60 * args.minutes
    for number, point in enumerate(points):
        # Up to two shares, since most points need less than one.
        limit = (deadline - time.monotonic()) * min(2 / (len(points) - number), 1)
        words = [sys.executable, "-m", __spec__.name, f"--point={json.dumps(point)}"]
        try:
            done = subprocess.run(words, cwd=ROOT, stdout=subprocess.PIPE, text=True, timeout=limit)
            result = done.stdout.strip() or f"failed with exit code {done.returncode}"
        except subprocess.TimeoutExpired:
            result = f"not done in {limit:.0f} s"
        print("{:7}{:>7,} envs {:>5,} seeds".format(*point), result, flush=True)


if __name__ == "__main__":
    main()
