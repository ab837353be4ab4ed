"""The recipe that the tuned particle configs share."""

from typing import Any

from ml_collections import ConfigDict

from jaxmarl.configs import experiment

MADDPG = {
    "share_parameters": True,
    "team_critic": True,
    "hard_actions": True,  # Train on the one-hot actions that evaluation plays.
    "batch_size": 256,
    "update_every": 64,
    "n_step": 5,
    "gamma": 0.85,
    "tau": 0.03,
    "lr": 5e-3,
    "logit_penalty": 3e-3,
}
DQN = {
    "name": "dqn",
    "share_parameters": True,
    "dueling": True,
    "batch_size": 256,
    "update_every": 64,
    "n_step": 3,
    "gamma": 0.8,
    "tau": 0.03,
    "lr": 5e-3,
    "epsilon_steps": 200_000,
}


def tuned(scenario: str, steps: int, recipe: dict[str, Any] = MADDPG, **changes: Any) -> ConfigDict:
    """`changes` are to the `algo` section. The learning rate falls over the whole run."""
    return experiment(
        total_steps=steps,
        num_envs=64,
        env={"name": scenario},
        algo=recipe | {"lr_decay_steps": steps} | changes,
    )
