"""Random play in mpe2's simple_spread, which has one environment to a process."""

import json
import sys
import time

import numpy as np
from mpe2 import simple_spread_v4


def main(steps: int) -> None:
    env = simple_spread_v4.parallel_env()
    actions = np.random.default_rng(0).integers(5, size=(steps, 3)).tolist()
    env.reset(seed=0)
    started = time.perf_counter()
    for joint in actions:
        env.step(dict(zip(env.agents, joint, strict=True)))
        if not env.agents:
            env.reset()
    print(json.dumps({"rate": steps / (time.perf_counter() - started)}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
