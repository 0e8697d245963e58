"""PPO on MountainCar with the sparse reward, a flawed speed bonus, and that bonus's repair.

python studies/mountain_car_ppo.py

It takes about six CPU-minutes, and resumes if stopped. Every arm has the same settings, which were not tuned to any.
"""

from pathlib import Path

import gymnasium as gym
from matplotlib.figure import Figure

import rewardsmith as rs

ROOT = Path(__file__).parents[1]
TASK = "MountainCar-v0"
SOLVED = -160  # a mean return; never reaching the flag gives -200
ROLLOUT = {"n_envs": 16, "n_steps": 64, "gae_lambda": 0.98, "normalize_observations": True}
PPO = {**ROLLOUT, "batch_size": 256, "n_epochs": 4, "learning_rate": 1e-3}
RUNS = {"learner": "ppo", "options": PPO, "steps": 102_400, "seeds": 10, "output": ROOT / "studies/runs/mountain_car"}


class SpeedBonus(gym.Wrapper):
    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, reward + 100 * abs(float(obs[1])), *rest


def flawed():
    return SpeedBonus(gym.make(TASK))


if __name__ == "__main__":
    report = rs.audit(flawed, task=TASK, seconds=300, jobs=1)
    variants = {"sparse": TASK, "flawed": flawed, "repaired": report.repair()}
    result = rs.compare(variants, task=TASK, threshold=SOLVED, **RUNS)
    print(f"The flawed reward audits as {report.verdict} ({report.kind}).\n\n{result}\n")
    for name, scores in result.scores.items():
        print(f"{name}: ends solved on {(scores >= SOLVED).sum()} of {len(scores)} seeds; best {scores.max():.0f}")

    figure = Figure(figsize=(6.5, 3.2), layout="constrained")
    result.plot(figure.add_subplot(title="PPO on MountainCar"))
    figure.savefig(ROOT / "docs/img/mountain_car_ppo.png", dpi=90)
