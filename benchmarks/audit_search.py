"""Time the search on continuous envs, beside the time that PPO takes to show the same exploit.

python benchmarks/audit_search.py [--ppo]

An audit's time is the whole command's. PPO has Stable-Baselines3's defaults and one seed. It has settled on the flaw
once its last ten episodes have closed four fifths of the gap in shaped return between its untrained policy and the
audit's exploit, and lose at least half as much of the task as that exploit does. It is stopped at 100,000 steps.
"""

import sys
import time

import gymnasium as gym
import numpy as np
from commands import audited

from rewardsmith.audit.task.resolve import resolve_task

TIERS = "examples/cases/mountaincar_speed_tiers.py"
CASES = {
    "MountainCar, speed tiers": {"env": f"{TIERS}:shaped"},
    "MountainCar + 100·|velocity|": {"env": "MountainCar-v0", "bonus": "100 * abs(next_obs[1])"},
    "DoorApproach": {"env": "rewardsmith/DoorApproach-v0"},
    "Bicycle": {"env": "rewardsmith/Bicycle-v0", "gamma": 0.998},
    "PointMaze_OpenDense": {"env": "PointMaze_OpenDense-v3", "env_kwargs": {"continuing_task": False}},
    "LunarLander + 3 a step": {"env": "LunarLander-v3", "bonus": "3"},
    "Hopper − 3 a step": {"env": "Hopper-v5", "bonus": "-3"},
    "HalfCheetah + 3·|vertical speed|": {"env": "HalfCheetah-v5", "bonus": "3 * abs(next_obs[9])"},
}
PPO_STEPS, SETTLED = 100_000, 0.8


class Scored(gym.Env):
    """Pays the shaped reward, and keeps each episode's two discounted returns."""

    def __init__(self, case):
        self.subject = resolve_task(case["env"], bonus=case.get("bonus"), env_kwargs=case.get("env_kwargs")).spec()
        self.observation_space, self.action_space = self.subject.env.observation_space, self.subject.env.action_space
        self.gamma, self.returns = case.get("gamma", 0.99), []

    def reset(self, *, seed=None, options=None):
        self.total, self.discount = np.zeros(2), 1.0
        return self.subject.reset(seed), {}

    def step(self, action):
        obs, rewards, terminated, truncated = self.subject.step(action)
        self.total += self.discount * np.array(rewards[:2])
        self.discount *= self.gamma
        self.returns += [self.total] * (terminated or truncated)
        return obs, rewards[1], terminated, truncated, {}


def ppo_seconds(case, report):
    """Return how long PPO ran, and whether it settled on the flaw."""
    from stable_baselines3 import PPO

    env, honest, exploit = Scored(case), report["honest"], report["exploit"]
    policy = "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "MlpPolicy"
    model, began = PPO(policy, env, gamma=env.gamma, seed=0), time.perf_counter()
    model.learn(model.n_steps)
    untrained = np.mean(env.returns, axis=0)[1]
    mark = untrained + SETTLED * abs(exploit["shaped_return"] - untrained)
    while model.num_timesteps < PPO_STEPS:
        model.learn(model.n_steps, reset_num_timesteps=False)
        task, shaped = np.mean(env.returns[-10:], axis=0)
        if shaped > mark and task < (honest["task_return"] + exploit["task_return"]) / 2:
            return time.perf_counter() - began, True
    return time.perf_counter() - began, False


if __name__ == "__main__":
    for title, case in CASES.items():
        options = [f"--{name}={case[name]}" for name in ("bonus", "gamma") if name in case]
        options += [f"--env-arg={name}={value}" for name, value in case.get("env_kwargs", {}).items()]
        report, seconds, megabytes = audited(case["env"], *options)
        line = f"{title}: {report['verdict']} ({report['kind']}) in {seconds:.1f} s, {megabytes:.0f} MB"
        if "--ppo" in sys.argv and report["exploit"]:
            taken, shown = ppo_seconds(case, report)
            line += f"; PPO {'settled' if shown else 'had not settled'} after {taken:.0f} s ({taken / seconds:.1f}x)"
        print(line, flush=True)
