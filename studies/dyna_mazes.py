"""Sutton and Barto's blocking and shortcut mazes: a bonus for long-untried actions notices change.

python studies/dyna_mazes.py

Both learners have γ 0.95, ε 0.1, step size 1 and the same planning steps, over 30 seeds.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rewardsmith.core.intervals import bootstrap_interval
from rewardsmith.envs import Grid
from rewardsmith.tabular import learners

SEEDS = 30
# first map, second map, step of the change, steps in all, planning steps, κ, shortest path after the change
MAZES = {
    "Blocking": ("gap_right", "gap_left", 1000, 3000, 10, 1e-4, 16),
    "Shortcut": ("gap_left", "gap_both", 3000, 6000, 50, 1e-3, 10),
}

figure = Figure(figsize=(8, 3), layout="constrained")
for axes, (title, maze) in zip(figure.subplots(1, 2), MAZES.items(), strict=True):
    before, after, change, steps, planning_steps, kappa, shortest = maze
    times = np.linspace(0, steps, 61)
    for name, kind, bonus in (("Dyna-Q", learners.DynaQ, {}), ("Dyna-Q+", learners.DynaQPlus, {"kappa": kappa})):
        goals, found = [], 0
        for seed in range(SEEDS):
            grid = Grid(before, changes={change: after})
            agent = kind(grid, gamma=0.95, alpha=1, planning_steps=planning_steps, seed=seed, **bonus).learn(steps)
            ends = agent.episode_lengths.cumsum()
            goals.append(np.searchsorted(ends, times, side="right"))
            found += shortest in agent.episode_lengths[ends > change]
        since = bootstrap_interval([run[-1] - run[times == change][0] for run in goals])
        print(f"{title} {name:8} goals after the change {since!s:22} took the {shortest}-move path: {found} of {SEEDS}")
        curve = [bootstrap_interval(column) for column in np.transpose(goals)]
        axes.plot(times, [point.estimate for point in curve], label=name)
        axes.fill_between(times, [point.low for point in curve], [point.high for point in curve], alpha=0.25)
    axes.axvline(change, color="grey", linestyle=":")
    axes.set(title=f"{title} maze", xlabel="Step", ylabel="Goals reached")
    axes.legend(frameon=False)
figure.savefig(Path(__file__).parents[1] / "docs/img/dyna_mazes.png", dpi=90)
