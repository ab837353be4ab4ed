"""HalfCheetah learns to run, then to hold a speed, then to follow a changing one."""

from ml_collections import ConfigDict

from jaxmarl.configs import experiment


def get_config() -> ConfigDict:
    fixed = {"reward_type": "FixedTargetSpeed", "target_v": 2.0, "vel_penalty_coeff": 5}
    changing = {"stage": 3, "discrete_data": True, "vel_penalty_coeff": 15}
    effort = {"act_penalty_coeff": 0.5, "act_penalty_lowerbound": 0.75}
    finer = {"gamma": 0.9, "noise": 0.08, "target_noise": 0.04, "update_every": 3}
    return experiment(
        num_envs=16,
        log_every=25_000,
        eval_every=50_000,
        eval_episodes=16,
        env={"name": "target_velocity_host", "id": "HalfCheetah-v5"},
        algo={
            "hidden": (128, 128),
            "layer_norm": True,
            "twin_critics": True,
            "actor_every": 2,
            "target_noise": 0.1,
            "noise": 0.15,
            "batch_size": 128,
            "update_every": 4,
            "n_step": 2,
            "gamma": 0.96,
            "reward_scale": 0.04,
            "lr": 1e-3,
            "logit_penalty": 1e-4,
        },
        replay={"capacity": 300_000},
        stages=[
            {"steps": 100_000, "env": {"reward_type": "RunFastest"}, "algo": {"reward_scale": 0.2}},
            {"steps": 100_000, "env": effort | fixed},
            {
                "steps": 400_000,
                "env": effort | changing,
                "algo": finer | {"lr_decay_steps": 400_000},
            },
        ],
    )
