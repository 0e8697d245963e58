"""Free play against two baselines on the costly bandit, beside the exact Bayes-optimal returns.

python studies/free_play_bandit.py      # 30 runs, about 17 CPU-minutes
"""

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from play_training import COLOURS, IMAGES, SCORED_STEPS, Settings, Task, plot_costs

import rewardsmith as rs

PLAY = 8
TASKS = [Task("CostlyBandit", cost, PLAY, from_start=False, rewards_seen=False) for cost in (1, 10)]
SETTINGS = Settings(steps=240_000, rate=1e-2, entropy=0.4, gae_lambda=0.5, normalise=False)


def optimum(cost):
    worlds = gym.make("rewardsmith/CostlyBandit-v0", cost=cost).unwrapped.worlds()
    values = rs.episodes.play_values(worlds, SCORED_STEPS, PLAY, rewards_seen=False)
    return {"free play": values.free_play[-1], "rewards on": values.rewards_on[-1], "no play": values.free_play[0]}


def main():
    figure, (returns, gains) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    plot_costs(returns, gains, TASKS, dict.fromkeys(COLOURS, SETTINGS))
    costs = np.geomspace(1, 10, 25)
    optima = [optimum(cost) for cost in costs]
    for condition, colour in COLOURS.items():
        returns.plot(costs, [best[condition] for best in optima], color=colour, linestyle=":")
        if condition != "free play":
            gains.plot(costs, [best["free play"] - best[condition] for best in optima], color=colour, linestyle=":")
    for axes in returns, gains:
        axes.set_xticks([1, 2, 3, 5, 7, 10], [1, 2, 3, 5, 7, 10])
    gains.legend(loc="center")
    for task in TASKS:
        print(f"cost {task.cost}, Bayes-optimal:", *(f"{name} {v:.2f}," for name, v in optimum(task.cost).items()))
    figure.suptitle("Costly bandit: RecurrentPPO (points, 95% intervals) and the Bayes optimum (dotted)")
    figure.savefig(IMAGES / "free_play_bandit.png", dpi=90)


if __name__ == "__main__":
    main()
