"""mpe2's curriculum for spread: collisions are free until the agents have found the landmarks."""

from ml_collections import ConfigDict

from jaxmarl.configs import spread


def get_config() -> ConfigDict:
    config = spread.get_config()
    config.env.curriculum = True
    config.stages = [
        {"steps": 500_000, "stop_return": -9.0},
        {"env": {"curriculum_stage": 1}, "algo": {"lr_decay_steps": 1_250_000}},
    ]
    return config
