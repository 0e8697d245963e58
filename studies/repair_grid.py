"""How many Q-learning steps a sparse grid of about 900 cells takes, with a flawed bonus's repair and without.

python studies/repair_grid.py

Every arm has α 0.5, ε 0.1 and γ 0.99. A run is done when its greedy policy has 95% of the best return.
"""

from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

import rewardsmith as rs
from rewardsmith.core.intervals import bootstrap_interval

SEEDS, LIMIT, MOST_STEPS = 10, 1000, 3_000_000


def grid(rows, columns, pillars):
    cells = np.where(np.random.default_rng(rows).random((rows, columns)) < pillars, "#", ".")
    cells[0, 0], cells[-1, -1] = "S", "G"
    return "\n".join(map("".join, cells))


def steps_needed(mdp, terms, seed):
    best = mdp.start @ rs.solve(mdp).values
    agent = rs.tabular.learners.QLearning(mdp, *terms, alpha=0.5, epsilon=0.1, seed=seed, max_episode_steps=LIMIT)
    steps = 0
    while steps < MOST_STEPS and mdp.start @ rs.tabular.evaluate(mdp, agent.policy) < 0.95 * best:
        agent.learn(more := max(250, steps // 20))
        steps += more
    return steps


def bonuses(rows, columns):
    def gap(cell, order):
        return np.linalg.norm(np.subtract(divmod(cell, columns), (rows - 1, columns - 1)), order)

    return {
        "closer": lambda obs, action, next_obs: 0.1 * (gap(next_obs, 1) < gap(obs, 1)),
        "nearness": lambda obs, action, next_obs: np.exp(-gap(next_obs, 2)),
    }


figure = Figure(figsize=(7.5, 2.6), layout="constrained")
maps = {"open 30×30": (30, 30, 0), "open 22×41": (22, 41, 0), "32×32, 10% walls": (32, 32, 0.1)}
for axes, (title, (rows, columns, pillars)) in zip(figure.subplots(1, 3, sharey=True), maps.items(), strict=True):
    env = gym.make("rewardsmith/Grid-v0", layout=grid(rows, columns, pillars), max_episode_steps=LIMIT)
    mdp = rs.MDP.from_env(env)
    arms = {"sparse": []} | {
        name: [rs.audit(env, bonus=bonus).repair()] for name, bonus in bonuses(rows, columns).items()
    }
    needed = {name: [steps_needed(mdp, terms, seed) for seed in range(SEEDS)] for name, terms in arms.items()}
    for place, (name, steps) in enumerate(needed.items()):
        median = bootstrap_interval(steps, statistic=np.median)
        saving = np.median(needed["sparse"]) / median.estimate
        print(f"{title}, {name}: {median.estimate:,.0f} [{median.low:,.0f}, {median.high:,.0f}] steps, {saving:.0f}x")
        axes.plot(place + np.linspace(-0.15, 0.15, SEEDS), steps, ".")
    axes.set(
        title=title, yscale="log", xticks=range(3), xticklabels=["sparse", "closer,\nrepaired", "nearness,\nrepaired"]
    )
figure.axes[0].set_ylabel("steps to solve")
figure.savefig(Path(__file__).parents[1] / "docs/img/repair_grid.png", dpi=90)
