"""What the curiosity studies share: the learner, a store of finished runs, and the plots."""

from pathlib import Path

import joblib
import numpy as np
import torch
from stable_baselines3 import PPO

import rewardsmith as rs
from rewardsmith.core.intervals import bootstrap_interval

PICTURES = Path(__file__).parents[1] / "docs/img"
stored = joblib.Memory(Path(__file__).parent / "runs", verbose=0).cache
torch.set_num_threads(1)


def with_bonus(env, method, seed, **settings):
    """Return the env with the named curiosity term, or as it is for "none"."""
    return env if method == "none" else rs.shape(env, getattr(rs, method)(seed=seed, **settings))


def train(env, steps, seed, policy="MlpPolicy", callback=None, **settings):
    """Run PPO on 16 envs."""
    shared = {"n_steps": 64, "batch_size": 256, "n_epochs": 4, "learning_rate": 1e-3, "device": "cpu"}
    return PPO(policy, env, seed=seed, **shared | settings).learn(steps, callback)


def episodes(envs):
    """Return the env steps taken by the end of each episode, its length, and its task return."""
    lengths = [np.array(lengths, int) for lengths in envs.env_method("get_episode_lengths")]
    ends = np.concatenate([envs.num_envs * own.cumsum() for own in lengths])
    return ends, np.concatenate(lengths), np.concatenate(envs.env_method("get_episode_rewards"))


def draw_curves(axes, steps, curves, label):
    """Draw the mean of the seeds' curves, with its interval."""
    points = [bootstrap_interval(column) for column in np.transpose(curves)]
    axes.plot(steps, [point.estimate for point in points], label=label)
    axes.fill_between(steps, [point.low for point in points], [point.high for point in points], alpha=0.25)
    axes.legend(frameon=False)
