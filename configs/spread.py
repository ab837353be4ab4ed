"""Three agents cover three landmarks: one shared actor and one team critic."""

from ml_collections import ConfigDict

from jaxmarl.configs import experiment


def get_config() -> ConfigDict:
    return experiment(
        total_steps=2_000_000,
        num_envs=64,
        env={"name": "simple_spread", "N": 3},
        algo={
            "share_parameters": True,
            "team_critic": True,
            "batch_size": 256,
            "update_every": 64,
            "n_step": 3,
            "gamma": 0.9,
            "tau": 0.03,
            "lr": 5e-3,
            "lr_decay_steps": 2_000_000,
        },
        replay={"capacity": 100_000},
    )
