"""Free play and curricula."""

import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

import rewardsmith as rs
from rewardsmith import episodes

ENVS = 8
TORQUES = [{"LINK_MASS_2": mass} for mass in (0.25, 0.5, 1.0)]


def acrobot():
    return gym.make("Acrobot-v1", max_episode_steps=50)


def lake():
    return gym.make("FrozenLake8x8-v1")


def sb3(makers):
    from stable_baselines3.common.vec_env import DummyVecEnv

    return DummyVecEnv(makers)


def run_single(env, steps):
    env.reset(seed=0)
    for _ in range(steps):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()


def run_vector(env, steps):
    env.reset()
    for actions in np.random.default_rng(0).integers(3, size=(steps // env.num_envs, env.num_envs)):
        env.step(actions)


def single(wrap, make=lake):
    return lambda steps: partial(run_single, wrap(make()), steps)


def vector(wrap, kind):
    return lambda steps: partial(run_vector, wrap(kind([lake] * ENVS)), steps)


def play(env):
    return rs.free_play(env, 20)


def play_with_history(env):
    return episodes.add_history(play(env))


def stages(env):
    return episodes.teach(env, episodes.Stages([{}] * 3), success=1)


def randomize(env):
    return episodes.randomize(env, masspole=(0.05, 0.5), length=[0.25, 0.5])


def many_tasks(tasks):
    curriculum = episodes.LearningProgress([{"length": length} for length in np.linspace(1, 0.5, tasks)])
    return partial(run_single, episodes.teach(gym.make("CartPole-v1"), curriculum, success=30), 10_000)


def large_world(cells):
    env = gym.make("FrozenLake-v1", desc=["S" + "F" * 49, *["H" * 50] * max(1, cells // 50 - 1)])
    return partial(run_single, play(env), 2000)


def wide_world(attributes):
    env = lake()
    vars(env.unwrapped).update({f"number_{at}": at for at in range(attributes)})
    return lambda: run_single(play(env), 100)


def demonstration(length):
    curriculum = episodes.ReverseDemonstration([(0, [1] * length)])
    env = episodes.teach(gym.make("MountainCar-v0", max_episode_steps=10), curriculum, success=0)
    return partial(run_single, env, 200)


def walking(stages):
    def place(env, obs):
        env.unwrapped.state = obs

    return partial(episodes.ReverseStarts.by_walking, "MountainCar-v0", [np.array([0.45, 0])], place, stages=stages)


def evaluation(count):
    return partial(episodes.evaluate, acrobot, episodes.Stages(TORQUES), lambda obs: 0, success=-40, episodes=count)


def saving(tasks):
    curriculum, folder = episodes.LearningProgress([{}] * tasks), tempfile.TemporaryDirectory()

    def save_and_load():
        curriculum.save(path := Path(folder.name, "curriculum.json"))
        curriculum.load_state(path)

    return save_and_load


def rollouts(steps):
    rewards = np.random.default_rng(0).random((steps // 64, 64), np.float32)
    return partial(episodes.withhold_rewards, rewards, rewards < 0.01, 20)


def play_lengths(steps):
    worlds = gym.make("rewardsmith/HazardMaze-v0", walls=3).unwrapped.worlds()
    return partial(episodes.play_values, worlds, steps, steps)


def play_worlds(motors):
    return partial(
        episodes.play_values, gym.make("rewardsmith/CostlyBandit-v0", motors=motors).unwrapped.worlds(), 1, 1
    )


JOBS = [
    ("free_play", "single env", "steps", 20_000, single(play)),
    ("free_play", "vector env", "steps", 20_000, vector(play, gym.vector.SyncVectorEnv)),
    ("free_play", "SB3", "steps", 20_000, vector(play, sb3)),
    ("free_play, restarting often", "single env", "cells", 1000, large_world),
    ("free_play, finding step counters", "function", "attributes", 100, wide_world),
    ("add_history", "single env", "steps", 20_000, single(play_with_history)),
    ("add_history", "vector env", "steps", 20_000, vector(play_with_history, gym.vector.SyncVectorEnv)),
    ("add_history", "SB3", "steps", 20_000, vector(play_with_history, sb3)),
    ("randomize", "single env", "steps", 20_000, single(randomize, partial(gym.make, "CartPole-v1"))),
    ("teach, Stages", "single env", "steps", 20_000, single(stages)),
    ("teach, Stages", "vector env", "steps", 20_000, vector(stages, gym.vector.SyncVectorEnv)),
    ("teach, Stages, in workers", "vector env", "steps", 4000, vector(stages, gym.vector.AsyncVectorEnv)),
    ("teach, Stages", "SB3", "steps", 20_000, vector(stages, sb3)),
    ("teach, LearningProgress", "single env", "tasks", 1000, many_tasks),
    ("ReverseDemonstration", "single env", "actions", 500, demonstration),
    ("ReverseStarts.by_walking", "function", "stages", 10, walking),
    ("evaluate", "function", "episodes", 100, evaluation),
    ("Curriculum.save and load_state", "function", "tasks", 10_000, saving),
    ("withhold_rewards", "function", "steps", 1_000_000, rollouts),
    ("play_values, by length", "function", "steps", 20, play_lengths),
    ("play_values, by worlds", "function", "worlds", 10, play_worlds),
]
