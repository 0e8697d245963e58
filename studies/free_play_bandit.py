"""Free play against two baselines on the costly bandit, beside the exact Bayes-optimal returns.

python studies/free_play_bandit.py      # 30 runs, about 17 CPU-minutes
"""

from dataclasses import astuple

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from play_training import COLOURS, IMAGES, SCORED_STEPS, Settings, Task, gain, scores

import rewardsmith as rs
from rewardsmith.core.intervals import mean_interval

PLAY = 8
TASKS = [Task("CostlyBandit", cost, PLAY, from_start=False, rewards_seen=False) for cost in (1, 10)]
SETTINGS = Settings(steps=240_000, rate=1e-2, entropy=0.4, gae_lambda=0.5, normalise=False)


def optimum(cost):
    worlds = gym.make("rewardsmith/CostlyBandit-v0", cost=cost).unwrapped.worlds()
    values = rs.episodes.play_values(worlds, SCORED_STEPS, PLAY, rewards_seen=False)
    return {"free play": values.free_play[-1], "rewards on": values.rewards_on[-1], "no play": values.free_play[0]}


def plot_costs(returns, gains):
    """Plot and print each condition's return, and free play's gain over each baseline, against the cost."""
    costs = [task.cost for task in TASKS]
    played = [scores(task, "free play", SETTINGS) for task in TASKS]
    for condition, colour in COLOURS.items():
        own = [scores(task, condition, SETTINGS) for task in TASKS]
        plot_intervals(returns, costs, [mean_interval(seeds) for seeds in own], condition, colour)
        if condition != "free play":
            differences = [gain(*pair) for pair in zip(played, own, strict=True)]
            plot_intervals(gains, costs, differences, f"over {condition}", colour)
    for axes, label in (returns, "return of the scored phase"), (gains, "gain from free play"):
        axes.set(xscale="log", xlabel="cost of a mistake", ylabel=label)
        axes.set_xticks(costs, costs)
        axes.minorticks_off()
        axes.legend()


def plot_intervals(axes, costs, intervals, label, colour):
    print(label, *(f"cost {cost}: {interval}" for cost, interval in zip(costs, intervals, strict=True)), sep="\n  ")
    middle, low, high = np.transpose([astuple(interval) for interval in intervals])
    axes.errorbar(costs, middle, [middle - low, high - middle], fmt="o", capsize=3, color=colour, label=label)


def main():
    figure, (returns, gains) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    plot_costs(returns, gains)
    costs = np.geomspace(1, 10, 25)
    optima = [optimum(cost) for cost in costs]
    for condition, colour in COLOURS.items():
        returns.plot(costs, [best[condition] for best in optima], color=colour, linestyle=":")
        if condition != "free play":
            gains.plot(costs, [best["free play"] - best[condition] for best in optima], color=colour, linestyle=":")
    for task in TASKS:
        print(f"cost {task.cost}, Bayes-optimal:", *(f"{name} {v:.2f}," for name, v in optimum(task.cost).items()))
    figure.suptitle("Costly bandit: RecurrentPPO (points, 95% intervals) and the Bayes optimum (dotted)")
    figure.savefig(IMAGES / "free_play_bandit.png", dpi=90)


if __name__ == "__main__":
    main()
