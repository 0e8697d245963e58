"""Shaping with a potential equals starting the values at it, update by update (Wiewiora 2003).

python studies/shaping_as_initialisation.py

Two Q-learners share a seed on a slippery grid, and each chooses its own actions. One is shaped by a random
potential, and the other starts from it. A third, given neither, shows how large a real difference is.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import rewardsmith as rs
from rewardsmith.envs import Grid
from rewardsmith.tabular import learners

SEEDS, UPDATES = 10, 5000
model = Grid("four_rooms", slip=0.2).model()


def gaps(seed):
    """Return, after each update, how far the initialised and the plain learner are from the shaped one."""
    phi = np.random.default_rng(seed).normal(size=model.n_states)
    # Shaping goes by state. Random starting values leave no ties for round-off to break in different ways.
    start = np.random.default_rng(SEEDS + seed).normal(scale=0.01, size=model.shape)
    shaped = learners.QLearning(model, rs.Potential(phi.item, gamma=0.99), initial_values=start, seed=seed)
    initialised = learners.QLearning(model, initial_values=start + phi[:, None], seed=seed)
    plain = learners.QLearning(model, initial_values=start, seed=seed)
    for _ in range(UPDATES):
        change = shaped.learn(1).q - start
        yield (
            np.abs(initialised.learn(1).q - start - phi[:, None] - change).max(),
            np.abs(plain.learn(1).q - start - change).max(),
        )


worst = np.array([list(gaps(seed)) for seed in range(SEEDS)]).max(axis=0)
figure = Figure(figsize=(5.5, 3), layout="constrained")
axes = figure.add_subplot(xlabel="Update", ylabel="Largest gap from the shaped\nlearner's changes to Q", yscale="log")
for name, gap in zip(("initialised with Φ", "neither shaped nor initialised"), worst.T, strict=True):
    print(f"{name:31} largest gap over {SEEDS} seeds and {UPDATES} updates: {gap.max():.2g}")
    axes.plot(gap, label=name)
axes.legend(frameon=False)
figure.savefig(Path(__file__).parents[1] / "docs/img/shaping_as_initialisation.png", dpi=90)
