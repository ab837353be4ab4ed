"""Steps per second of the compiled loop, once updates have begun.

python -m benchmarks.training_speed classic --agilerl PYTHON_WITH_AGILERL
python -m benchmarks.training_speed agents 3 6 12 30
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import psutil

import jaxmarl
from jaxmarl import machine
from jaxmarl.program import Program

ROUND_FLOP = 394e6  # the matrix products in one round of the classic recipe


class Timer:
    def __init__(self, name: str, overrides: dict[str, object]) -> None:
        self.config = jaxmarl.load_config(name, overrides)
        started = time.perf_counter()
        self.program = Program(self.config)
        self.program.compile()
        self.state = self.program.init()
        self.compile_seconds = time.perf_counter() - started
        self.steps_per_second(self.config.algo.warmup_steps + 1000)

    def steps_per_second(self, steps: int) -> float:
        iterations, started = steps // self.config.num_envs, time.perf_counter()
        self.state, finite = self.program.chunk(self.state, iterations)
        assert finite.all()
        return iterations * self.config.num_envs / (time.perf_counter() - started)


def matmul_rate() -> float:
    matrix, product, seconds = jax.numpy.ones((1024, 1024)), jax.jit(jax.numpy.matmul), []
    for _ in range(8):
        started = time.perf_counter()
        product(matrix, matrix).block_until_ready()
        seconds.append(time.perf_counter() - started)
    return 2 * 1024**3 / min(seconds)


def spread_of(rates: list[float]) -> str:
    return f"{statistics.median(rates):,.0f} steps/s ({min(rates):,.0f} to {max(rates):,.0f})"


def classic(peer_python: str, repeats: int) -> None:
    timer, ours, theirs = Timer("spread_classic", {}), [], []
    peer = [peer_python, str(Path(__file__).with_name("agilerl_maddpg.py")), "25"]
    for _ in range(repeats):  # In turn, so that drift in the machine's speed hits both.
        ours.append(timer.steps_per_second(40_000))
        theirs.append(float(subprocess.check_output(peer, text=True).split()[-1]))
    share = np.median(ours) / timer.config.algo.update_every * ROUND_FLOP / matmul_rate()
    print(f"jaxmarl: {spread_of(ours)}, after {timer.compile_seconds:.0f} s of compiling")
    print(f"AgileRL: {spread_of(theirs)}")
    print(f"Ratio {np.median(ours) / np.median(theirs):.1f}; {share:.0%} of the matmul rate")


def agents(counts: list[int], repeats: int) -> None:
    if len(counts) > 1:  # A process for each, so that memory and compile time are its own.
        for count in counts:
            words = ["-m", __spec__.name, "agents", str(count), f"--repeats={repeats}"]
            subprocess.run([sys.executable, *words], check=True)
        return
    timer = Timer("spread", {"env.N": counts[0]})
    rates = [timer.steps_per_second(200_000 // counts[0] // 2) for _ in range(repeats)]
    replay, process = machine.size_of(timer.state.replay), psutil.Process().memory_info().rss
    print(
        f"{counts[0]} agents: {spread_of(rates)}, compiled in {timer.compile_seconds:.1f} s, "
        f"{machine.readable(process)} of which the replay is {machine.readable(replay)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["classic", "agents"])
    parser.add_argument("counts", type=int, nargs="*", default=[3, 6, 12, 30])
    parser.add_argument("--agilerl", default=sys.executable)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if args.what == "classic":
        classic(args.agilerl, args.repeats)
    else:
        agents(args.counts, args.repeats)


if __name__ == "__main__":
    main()
