"""DQN from pixels, with the settings of Border's example. Choose a game with --config.env.game."""

from ml_collections import ConfigDict

from jaxmarl.configs import experiment


def get_config() -> ConfigDict:
    return experiment(
        total_steps=3_002_500,  # 3,000,000 updates after the warm-up
        num_envs=1,
        log_every=5_000,
        eval_every=5_000,
        eval_episodes=1,
        checkpoint_every=50_000,  # Each holds the best policy so far.
        env={"name": "atari", "game": "pong"},
        algo={
            "name": "dqn",
            "hidden": (512,),
            "double": False,
            "dueling": False,
            "n_step": 1,
            "batch_size": 32,
            "update_every": 1,
            "warmup_steps": 2_500,
            "target_every": 10_000,
            "gamma": 0.99,
            "lr": 1e-4,
            "max_grad_norm": None,
            "epsilon_end": 0.02,
            "epsilon_steps": 1_000_000,
        },
        replay={"capacity": 262_144},
    )
