"""Envs of tensors. `benchmarks/batched_audits.py` times JAX envs, which need an environment of their own."""

import tempfile

import torch
from sweeps.auditing import fixed_puck

import rewardsmith as rs


class Pucks:
    """Many pucks, each pushed to a spot, in rsl_rl's style."""

    num_actions, max_episode_length = 2, 150

    def __init__(self, envs):
        self.num_envs, self.folder = envs, tempfile.TemporaryDirectory()

    def reset(self):
        self.state, self.time = 1 + torch.rand(self.num_envs, 12), torch.zeros(self.num_envs)
        return self.state

    def step(self, actions):
        last, self.time = self.state + 0.03 * actions.repeat(1, 6), self.time + 1
        distance = last.norm(dim=1)
        won, late = distance < 0.2, self.time >= self.max_episode_length
        self.state, self.time = torch.where((won | late)[:, None], 1.5, last), self.time * ~(won | late)
        terms = {"near": 0.1 * torch.exp(-distance), "prize": won.float()}
        info = {"reward_terms": terms, "success": won, "time_outs": late, "final_obs": last}
        return self.state, sum(terms.values()), won | late, info


def stepping(wrap):
    def prepare(envs):
        env, actions = wrap(Pucks(envs)), torch.full((envs, 2), -0.5)

        def steps():
            env.reset()
            for _ in range(200):
                env.step(actions)
            env.close()

        return steps

    return prepare


def shaped(env):
    return rs.shape(env, rs.Potential(lambda obs: obs[..., 0], 0.99, batched=True), lambda obs, action, _: obs[0])


JOBS = [
    ("`Potential` and `Bonus`", "tensors", "envs", 400, stepping(shaped)),
    ("`fix.wrap`", "tensors", "envs", 400, stepping(lambda env: fixed_puck().wrap(env))),
    ("`record`", "tensors", "envs", 400, stepping(lambda env: rs.record(env, env.folder.name))),
    ("`RewardMonitor`", "tensors", "envs", 400, stepping(lambda env: rs.RewardMonitor().watch(env))),
]
