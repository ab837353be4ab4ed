"""A dispatcher for any Flatland map, trained on a mix of 7, 10 and 20 trains."""

from ml_collections import ConfigDict

from jaxmarl.configs import experiment


def get_config() -> ConfigDict:
    return experiment(
        total_steps=5_000_000,
        num_envs=128,
        log_every=250_000,
        eval_every=1_000_000,
        eval_episodes=512,
        checkpoint_every=1_000_000,
        env={
            "name": "rail",
            "observation": "routes",
            "preset": ("Test_0", "Test_1", "Test_2"),
            "num_maps": 1200,
        },
        algo={
            "name": "dqn",
            "dueling": True,
            "hidden": (128, 128),
            "batch_size": 256,
            "update_every": 128,
            "warmup_steps": 30_000,
            "n_step": 3,
            "gamma": 0.998,
            "lr": 1e-3,
            "lr_decay_steps": 5_000_000,
            "lr_final_share": 0.03,
            "epsilon_start": 0.2,
            "epsilon_end": 0.01,
            "epsilon_steps": 1_500_000,
        },
        replay={"capacity": 250_000},
    )
