"""Stable-Baselines3's DQN with the settings of configs/atari.py."""

import json
import os
import sys
import time

import ale_py
import gymnasium
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

WARMUP = 500


def main(steps: int) -> None:
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    gymnasium.register_envs(ale_py)
    game = gymnasium.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=0)
    env = VecFrameStack(DummyVecEnv([lambda: AtariWrapper(game, terminal_on_life_loss=False)]), 4)
    model = DQN(
        "CnnPolicy",
        env,
        learning_rate=1e-4,
        buffer_size=10_000,
        learning_starts=WARMUP,
        batch_size=32,
        train_freq=1,
        target_update_interval=10_000,
        exploration_final_eps=1.0,  # as early in a run, and the least work for it
        device="cpu",
    )
    model.learn(WARMUP + 20)
    started = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    print(json.dumps({"rate": steps / (time.perf_counter() - started)}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
