"""Trains a Gymnasium config from each seed, then plays the policy in the bare simulator.

python -m benchmarks.host_learning cartpole --seeds 0 1 2 3 4
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import jaxmarl

from .processes import timed_training


def returns(env: Any, choose: Any, episodes: int) -> str:
    totals = np.zeros(episodes)
    for number in range(episodes):
        (observation, _), over = env.reset(seed=number), False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(choose(observation))
            totals[number], over = totals[number] + reward, terminated or truncated
    return f"{totals.mean():.1f} +- {totals.std(ddof=1) / episodes**0.5:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--episodes", type=int, default=100)
    args = parser.parse_args()
    env = jaxmarl.load_config(args.config).env.open()
    env.action_space.seed(0)
    print(f"Random play: {returns(env, lambda _: env.action_space.sample(), args.episodes)}")
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            flags = f"--config={args.config}", f"--config.seed={seed}"
            seconds, _ = timed_training(Path(scratch), *flags)
            policy = jaxmarl.load_policy(scratch)
        score = returns(
            env, lambda seen, policy=policy: policy({"agent_0": seen})["agent_0"], args.episodes
        )
        print(
            f"seed {seed}: {score} at step {policy.origin.step:,}, in {seconds:.0f} s", flush=True
        )


if __name__ == "__main__":
    main()
