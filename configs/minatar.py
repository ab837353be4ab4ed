"""A small CNN on MinAtar's Breakout, named as a factory. Needs `pip install minatar`."""

from ml_collections import ConfigDict

from jaxmarl.configs import experiment


def get_config() -> ConfigDict:
    arguments = {"game": "breakout", "use_minimal_action_set": True}
    return experiment(
        total_steps=500_000,
        num_envs=16,
        eval_every=50_000,
        eval_episodes=64,
        env={"name": "factory", "factory": "minatar.gym:BaseEnv", "kwargs": arguments},
        algo={
            "name": "dqn",
            "hidden": (128,),
            "batch_size": 64,
            "update_every": 8,
            "warmup_steps": 5_000,
            "dueling": False,
            "n_step": 3,
            "gamma": 0.99,
            "lr": 5e-4,
            "max_grad_norm": 10,
            "epsilon_steps": 100_000,
        },
    )
