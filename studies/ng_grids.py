"""Ng, Harada and Russell's (1999) grids: potential-based shaping speeds Sarsa up.

python studies/ng_grids.py

Every arm has the paper's settings: -1 a step, no discount, 20% slip, step size 0.02, ε 0.1 and 40 seeds.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import rewardsmith as rs
from rewardsmith.core.intervals import bootstrap_interval
from rewardsmith.envs import Grid, open_map
from rewardsmith.tabular import learners

SEEDS, SLIP, BINS = 40, 0.2, 50
RULES = {"slip": SLIP, "step_reward": -1, "goal_reward": 0}


def open_grid(size):
    grid = Grid(open_map(size), **RULES)
    cell = grid.decode(np.arange(grid.observation_space.n))
    phi = -(2 * (size - 1) - cell.row - cell.column) / (1 - SLIP)
    return grid, {"no shaping": 0 * phi, "0.5 Φ₀": 0.5 * phi, "Φ₀ (distance)": phi}


def flag_grid():
    grid = Grid("flags", **RULES)
    state = grid.decode(np.arange(grid.observation_space.n))
    stops = np.array([np.argwhere(grid.layout.cells == symbol)[0] for symbol in "S1234G"])
    legs = np.abs(np.diff(stops, axis=0)).sum(axis=1)
    to_next = np.abs(stops[state.flags + 1] - np.column_stack([state.row, state.column])).sum(axis=1)
    by_flags = -legs.sum() / (1 - SLIP) * (5 - state.flags - 0.5) / 5
    by_distance = -(to_next + legs.sum() - legs.cumsum()[state.flags]) / (1 - SLIP)
    return grid, {"no shaping": 0 * by_flags, "Φ₀ (flags taken)": by_flags, "Φ₁ (distance left)": by_distance}


def episode_lengths(grid, phi, episodes):
    model, term = grid.model(), rs.Potential(phi.take, gamma=1, batched=True)
    agents = (learners.Sarsa(model, term, gamma=1, alpha=0.02, trace_decay=0, seed=seed) for seed in range(SEEDS))
    return np.array([agent.learn(episodes=episodes).episode_lengths for agent in agents])


figure = Figure(figsize=(10, 3), layout="constrained")
problems = {"10×10": (*open_grid(10), 500), "50×50": (*open_grid(50), 500), "5×5 with flags": (*flag_grid(), 500)}
for axes, (title, (grid, potentials, episodes)) in zip(figure.subplots(1, 3), problems.items(), strict=True):
    for name, phi in potentials.items():
        lengths = episode_lengths(grid, phi, episodes)
        bins = [bootstrap_interval(part.mean(axis=1)) for part in np.split(lengths, BINS, axis=1)]
        print(f"{title:15} {name:19} first 10 episodes {bins[0]!s:28} last 10 {bins[-1]}")
        ends = np.linspace(0, episodes, BINS + 1)[1:]
        axes.plot(ends, [part.estimate for part in bins], label=name)
        axes.fill_between(ends, [part.low for part in bins], [part.high for part in bins], alpha=0.25)
    axes.set(title=title, xlabel="Episode", ylabel="Steps to the goal", yscale="log")
    axes.legend(frameon=False)
figure.savefig(Path(__file__).parents[1] / "docs/img/ng_grids.png", dpi=90)
