"""DQN on Gymnasium's own CartPole."""

from ml_collections import ConfigDict

from jaxmarl.configs import experiment


def get_config() -> ConfigDict:
    return experiment(
        total_steps=300_000,
        stop_return=500,
        num_envs=16,
        log_every=10_000,
        eval_every=10_000,
        eval_episodes=32,
        env={"name": "gymnasium", "id": "CartPole-v1"},
        algo={
            "name": "dqn",
            "dueling": True,
            "batch_size": 128,
            "update_every": 4,
            "warmup_steps": 1000,
            "n_step": 5,
            "gamma": 0.99,
            "lr": 1e-3,
            "lr_decay_steps": 300_000,
            "max_grad_norm": 10,
            "epsilon_steps": 30_000,
            "epsilon_end": 0.02,
        },
    )
