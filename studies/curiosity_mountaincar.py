"""How many goals PPO reaches on MountainCar in 100,000 steps, with and without `rs.RND()`.

python studies/curiosity_mountaincar.py
"""

import numpy as np
from curiosity_runs import PICTURES, draw_curves, episodes, stored, train
from matplotlib.figure import Figure
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import rewardsmith as rs
from rewardsmith.core.intervals import bootstrap_interval

STEPS, SEEDS = np.linspace(0, 100_000, 21), 10


@stored
def goals(curious, seed):
    envs = make_vec_env("MountainCar-v0", 16, seed=seed)
    shaped = rs.shape(envs, rs.RND()) if curious else envs
    train(VecNormalize(shaped, norm_reward=False), STEPS[-1], seed, gae_lambda=0.98)
    ends, lengths, _ = episodes(envs)
    return np.searchsorted(np.sort(ends[lengths < 200]), STEPS, side="right")


figure = Figure(figsize=(5, 3), layout="constrained")
axes = figure.add_subplot(title="PPO on MountainCar", xlabel="Env steps", ylabel="Goals reached so far")
for label, curious in {"RND()": True, "no bonus": False}.items():
    curves = np.array([goals(curious, seed) for seed in range(SEEDS)])
    print(f"{label:9} {curves[:, -1].tolist()}, mean {bootstrap_interval(curves[:, -1])}", flush=True)
    draw_curves(axes, STEPS, curves, label)
figure.savefig(PICTURES / "curiosity_mountaincar.png", dpi=90)
