"""How a refund's delay changes what a learner makes of a bonus that can be farmed.

    python studies/refund_delay.py

Q-learning crosses an open 10x10 grid for a reward of 1. One bonus pays 0.1 for each step closer, the other pays
0.1 / sqrt(visits). Each variant is scored by the discounted task return of its greedy policy, over the best possible.
"""

from pathlib import Path

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np

import rewardsmith as rs
from rewardsmith.core.intervals import bootstrap_interval

SIDE, GAMMA, SEEDS, STEPS, CHECKS = 10, 0.99, 10, 20_000, 20
LAYOUT = "\n".join(["S" + "." * (SIDE - 1), *["." * SIDE] * (SIDE - 2), "." * (SIDE - 1) + "G"])
BEST = GAMMA ** (2 * SIDE - 3)


def grid():
    return gym.make("rewardsmith/Grid-v0", layout=LAYOUT, max_episode_steps=200)


def closer(obs, action, next_obs):
    return 0.1 * (sum(divmod(next_obs, SIDE)) > sum(divmod(obs, SIDE)))


def novelty():
    visits = np.zeros(SIDE * SIDE)

    def bonus(obs, action, next_obs):
        visits[next_obs] += 1
        return 0.1 / np.sqrt(visits[next_obs])

    return bonus


def variants(make):
    yield "no bonus", lambda: ()
    yield "bonus", lambda: [rs.Bonus(make())]
    for delay in (1, 3, 10, 30, "end"):
        yield f"delay={delay}", lambda delay=delay: [rs.Refund(make(), GAMMA, delay=delay)]


def curve(terms, seed, model):
    time_limit = "end" if terms and terms[0].time_limit == "end" else "bootstrap"
    agent = rs.tabular.learners.QLearning(grid(), *terms, gamma=GAMMA, alpha=0.25, seed=seed, time_limit=time_limit)
    scores = []
    for _ in range(CHECKS):
        agent.learn(STEPS // CHECKS)
        scores.append(rs.tabular.evaluate(model, agent.policy, GAMMA) @ model.start / BEST)
    return scores


def main():
    model = grid().unwrapped.model()
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.2), sharey=True, layout="constrained")
    for panel, (title, make) in zip(panels, {"closer": lambda: closer, "novelty": novelty}.items(), strict=True):
        for name, terms in variants(make):
            curves = np.array([curve(terms(), seed, model) for seed in range(SEEDS)])
            mean, final = bootstrap_interval(curves.mean(axis=1)), bootstrap_interval(curves[:, -1])
            print(f"{title:<9}{name:<11} over training {mean!s:<28} final {final}", flush=True)
            panel.plot(np.linspace(STEPS / CHECKS, STEPS, CHECKS), curves.mean(axis=0), label=name)
        panel.set(title=f"{title} bonus", xlabel="steps")
    panels[0].set_ylabel("task return / best")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs" / "img" / "refund_delay.png", dpi=80)


if __name__ == "__main__":
    main()
