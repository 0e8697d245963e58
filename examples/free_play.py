"""Train an arm that tests its own wiring before it is scored. Needs sb3-contrib, and takes about a minute."""

from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import rewardsmith as rs

env = make_vec_env("rewardsmith/ScrambledArm-v0", n_envs=64, seed=0)
env = rs.episodes.add_history(rs.free_play(env, steps=4, from_start=True))

model = RecurrentPPO(
    "MlpLstmPolicy",
    VecNormalize(env, gamma=0.9),
    learning_rate=5e-3,
    n_steps=14,
    batch_size=448,
    n_epochs=4,
    gamma=0.9,
    gae_lambda=0.8,
    policy_kwargs={"lstm_hidden_size": 32, "net_arch": [64], "log_std_init": -0.5},
    seed=0,
)
for _ in range(5):
    model.learn(20_000, reset_num_timesteps=False)
    returns = [episode["r"] for episode in model.ep_info_buffer]
    print(f"{model.num_timesteps:7,} steps: scored return {sum(returns) / len(returns):.2f} of at most 10")
