"""Pong from pixels on a CPU: centred filters, 4-step returns, and one update in 8 steps."""

from ml_collections import ConfigDict

from jaxmarl.configs import experiment

STEPS = 400_000


def get_config() -> ConfigDict:
    return experiment(
        total_steps=STEPS,
        num_envs=16,
        log_every=25_000,
        eval_every=50_000,
        eval_episodes=4,
        checkpoint_every=50_000,
        env={"name": "atari", "game": "pong"},
        algo={
            "name": "dqn",
            "convolutions": "contrast",
            "hidden": (256,),
            "dueling": True,
            "n_step": 4,
            "batch_size": 64,
            "update_every": 8,
            "warmup_steps": 10_000,
            "target_every": 2_000,
            "gamma": 0.99,
            "lr": 5e-4,
            "lr_decay_steps": STEPS,
            "max_grad_norm": 10,
            "epsilon_end": 0.01,
            "epsilon_steps": 50_000,
        },
        replay={"capacity": 100_000},
    )
