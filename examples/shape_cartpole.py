"""Train PPO on CartPole with a potential, and log task and shaped return side by side."""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import rewardsmith as rs

GAMMA = 0.99


def upright(obs):
    return -10 * abs(obs[:, 2])


env = rs.shape(make_vec_env("CartPole-v1", n_envs=8), rs.Potential(upright, gamma=GAMMA, batched=True))
model = PPO("MlpPolicy", env, gamma=GAMMA, n_steps=256, seed=0, verbose=1)
model.learn(20_000, callback=rs.sb3.ShapingMonitor())
