"""Optimal reward search in Hungry-Thirsty (Singh, Lewis and Barto, 2009): fitness is not the best reward.

python studies/hungry_thirsty.py

The learner's settings are first tuned for fitness as the reward, on seeds of their own. The search keeps them.
"""

from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import rewardsmith as rs
from rewardsmith.envs import HungryThirsty
from rewardsmith.tabular.learners import QLearning

STEPS = 80_000
FAMILY = [world.model() for world in HungryThirsty.family()]
GRID = {
    "hungry_thirsty": [-0.2, -0.05, -0.01, 0],
    "hungry": [-0.05, -0.01, 0, 0.05],
    "fed_thirsty": [0.5, 1],
    "fed": [0.5, 1],
}


def by_needs(hungry_thirsty, hungry, fed_thirsty, fed):
    table = np.array([[fed, fed_thirsty], [hungry, hungry_thirsty]], dtype=float)
    return rs.Bonus(lambda obs, action, next_obs: table[next_obs[:, 2], next_obs[:, 3]], batched=True)


def baseline_fitness(settings):
    runs = product(FAMILY, range(10_000, 10_003))
    return np.mean([QLearning(model, seed=seed, **settings).learn(STEPS).lifetime_return for model, seed in runs])


figure = Figure(figsize=(9, 3), layout="constrained")
learners = {"values start at 0": [0], "starting values tuned too": [0, 1, 5, 20]}
for axes, (title, starts) in zip(figure.subplots(1, 2, sharey=True), learners.items(), strict=True):
    tried = product([0.1, 0.3, 0.6], [0.02, 0.1, 0.3], starts)
    settings = max(({"alpha": a, "epsilon": e, "initial_values": v} for a, e, v in tried), key=baseline_fitness)
    result = rs.search_rewards(FAMILY, by_needs, GRID, options=settings, steps=STEPS, seeds=2)
    print(f"{title}: {settings}\n{result}\n")
    axes.plot([fitness for _, fitness in result.ranking], ".", color="grey", label="each candidate, in the search")
    for name, level, colour in (("the winner", result.fitness, "C0"), ("fitness as reward", result.baseline, "C1")):
        axes.axhline(level.estimate, color=colour, label=f"{name}, on fresh seeds")
        axes.axhspan(level.low, level.high, color=colour, alpha=0.25)
    axes.set(title=f"Q-learning, {title}", xlabel="Rank of the candidate")
figure.axes[0].set_ylabel("Steps without hunger")
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
figure.savefig(Path(__file__).parents[1] / "docs/img/hungry_thirsty.png", dpi=90)
