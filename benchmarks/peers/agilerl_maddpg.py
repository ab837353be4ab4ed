"""AgileRL's MADDPG on the classic recipe.

The loop makes the calls of AgileRL's own, but steps mpe2 in this process, without worker pipes.
"""

import json
import os
import sys
import time

import numpy as np
import torch
from agilerl.algorithms import MADDPG
from agilerl.components.data import MultiAgentTransition, transition_to_tensordict
from agilerl.components.replay_buffer import ReplayBuffer
from mpe2 import simple_spread_v4

ENVS, BATCH, STEPS_PER_ROUND = 4, 1024, 100


def main(rounds: int) -> None:
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    envs = [simple_spread_v4.parallel_env() for _ in range(ENVS)]
    observations = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)]
    names = envs[0].possible_agents
    plain = {"hidden_size": [64], "layer_norm": False}
    agent = MADDPG(
        [envs[0].observation_space(name) for name in names],
        [envs[0].action_space(name) for name in names],
        agent_ids=names,
        vect_noise_dim=ENVS,
        net_config={"latent_dim": 64, "encoder_config": plain, "head_config": plain},
        batch_size=BATCH,
        lr_actor=0.01,
        lr_critic=0.01,
    )
    # AgileRL's smallest actor has a third hidden layer, which the recipe lacks.
    for actor in (*agent.actors.values(), *agent.actor_targets.values()):
        for name, layer in actor.encoder.model.named_children():
            if isinstance(layer, torch.nn.Linear) and layer.in_features == 64:
                setattr(actor.encoder.model, name, torch.nn.Identity())
    memory = ReplayBuffer(1_000_000)

    def stacked(dicts: list[dict]) -> dict[str, np.ndarray]:
        return {name: np.array([one[name] for one in dicts], np.float32) for name in names}

    def one_round() -> None:
        for _ in range(STEPS_PER_ROUND // ENVS):
            obs = stacked(observations)
            actions, raw = agent.get_action(obs)
            results = [
                env.step({name: int(actions[name][slot].item()) for name in names})
                for slot, env in enumerate(envs)
            ]
            next_obs, reward, done = (stacked([one[part] for one in results]) for part in range(3))
            step = MultiAgentTransition(
                obs=obs, action=raw, reward=reward, next_obs=next_obs, done=done
            )
            transition = transition_to_tensordict(step)
            transition.batch_size = torch.Size([ENVS])
            memory.add(transition)
            for slot, env in enumerate(envs):
                observations[slot] = results[slot][0] if env.agents else env.reset()[0]
        if len(memory) >= BATCH:
            agent.learn(memory.sample(BATCH))

    for _ in range(BATCH // STEPS_PER_ROUND + 2):
        one_round()
    started = time.perf_counter()
    for _ in range(rounds):
        one_round()
    rate = rounds * STEPS_PER_ROUND / (time.perf_counter() - started)
    print(json.dumps({"rate": rate}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
