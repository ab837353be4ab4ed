"""Where a run's time goes. Needs no peers.

python -m benchmarks.training_speed [PART ...]

The parts are start, rail_start, overhead, seeds, growth, agents and on_policy.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from .processes import measured, seconds_to_begin, timed_training

GOAL = -9.7
LOOP = """
import json, sys
from benchmarks.ours import Timer
from jaxmarl.training import compilation_cache, memory
config, overrides, steps, lead_in = json.loads(sys.argv[1])
compilation_cache.use_compilation_cache()
timer = Timer(config, overrides)
if lead_in:
    timer.rate(lead_in)
rate = timer.rate(steps)
print(json.dumps([rate, timer.compile_seconds, memory.size_of(timer.state.experience)]))
"""


def loop(
    overrides: dict, steps: int, lead_in: int = 0, cache: str | None = None, config: str = "spread"
) -> dict:
    """The compiled loop alone, in a process of its own."""
    words = [sys.executable, "-c", LOOP, json.dumps([config, overrides, steps, lead_in])]
    out, seconds, peak = measured(words, cache)
    rate, compiling, replay = json.loads(out)
    return {
        "steps/s": rate,
        "compile s": compiling,
        "process s": seconds,
        "peak MB": peak,
        "replay MB": replay / 1e6,
    }


def report(title: str, figures: dict[str, float]) -> None:
    print(f"{title:30}", "; ".join(f"{key} {x:,.1f}" for key, x in figures.items()), flush=True)


def start(scratch: Path) -> None:
    """Seconds from the start of the process to its exit, which follows the goal and a save."""
    flags = "--config=spread", f"--config.stop_return={GOAL}"
    timed_training(scratch / "warming", *flags, "--config.seed=100", cache=str(scratch))
    for name, cache in (("empty", None), ("warm", str(scratch))):
        seconds, steps = [], []
        for seed in range(5):
            run = scratch / f"{name}-{seed}"
            seconds.append(timed_training(run, *flags, f"--config.seed={seed}", cache=cache)[0])
            last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
            assert last["eval/return"] >= GOAL
            steps.append(last["step"])
        each = ", ".join(f"{one:.1f}" for one in seconds)
        print(
            f"To {GOAL}, {name} cache: {statistics.median(seconds):.1f} s ({each}), steps {steps}"
        )
    for words in (["--help"], ["--config=spread", "--config.algo.gama=1"]):
        refusing = ["sh", "-c", '"$@" 2>&1 || true', "-", sys.executable, "train.py", *words]
        print(f"train.py {' '.join(words)}: {measured(refusing)[1]:.2f} s")


def rail_start(scratch: Path) -> None:
    """Seconds from the start of the process until `rail` begins to train."""
    for name in ("empty", "warm"):  # Each run with an empty cache leaves a warm one.
        seconds = [
            seconds_to_begin(scratch / f"{name}-{n}", "--config=rail", cache=str(scratch / str(n)))
            for n in range(3)
        ]
        each = ", ".join(f"{one:.1f}" for one in seconds)
        print(f"rail begins, {name} cache: {statistics.median(seconds):.1f} s ({each})")


def overhead(scratch: Path) -> None:
    """A default run beside the same steps of the loop alone, with nothing else even imported."""
    for repeat in range(3):  # The first finds its caches empty.
        whole = timed_training(scratch / str(repeat), "--config=spread", cache=str(scratch / "a"))[
            0
        ]
        bare = loop({}, 1_500_000 - 5184, cache=str(scratch / "b"))["process s"]
        figures = {"run s": whole, "loop alone s": bare, "the rest %": 100 * (1 - bare / whole)}
        report("warm cache" if repeat else "empty cache", figures)


def seeds(scratch: Path) -> None:
    cores = sorted(os.sched_getaffinity(0))
    for count, used in ((1, 1), (1, 2), (8, 1), (8, 2), (16, 2)):
        os.sched_setaffinity(0, cores[:used])
        report(f"{count} seeds on {used} cores", loop({"num_seeds": count}, 400_000 // count))
    os.sched_setaffinity(0, cores)


def growth(scratch: Path) -> None:
    """Each with a full replay."""
    cases = {
        "usual": ({}, 100_000),
        "10 x replay": ({"replay.capacity": 1_000_000}, 1_000_000),
        "10 x environments": ({"num_envs": 640}, 100_000),
        "10 x run length": ({}, 15_000_000),
    }
    for title, (overrides, lead_in) in cases.items():
        report(title, loop(overrides, 300_000, lead_in))


def agents(scratch: Path) -> None:
    """The recipe of `spread_many` with one size of team. The lead-in is its first round."""
    for count, rounds in ((3, 64), (12, 16), (30, 6), (100, 2)):
        figures = loop({"env.N": count}, 1600 * rounds, 1600, config="spread_many")
        report(f"{count} agents", figures)


def on_policy(scratch: Path) -> None:
    """Each with the sizes of `spread_mappo`. The lead-in is its first round."""
    pqn = {"algo.name": "pqn", "algo.mixer": "vdn", "algo.rollout_steps": 25, "algo.minibatches": 8}
    pqn["algo.epochs"] = 2
    for name, changes in {"mappo": {}, "ippo": {"algo.name": "ippo"}, "pqn": pqn}.items():
        for memory, steps in ((None, 640_000), ("gru", 192_000)):
            figures = loop(changes | {"algo.memory": memory}, steps, 6400, config="spread_mappo")
            report(f"{name}, memory {memory}", figures)


def main() -> None:
    functions = start, rail_start, overhead, seeds, growth, agents, on_policy
    parts = {one.__name__: one for one in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for name in parser.parse_args().parts:
        if name not in parts:
            parser.error(f"there is no part {name}")
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
