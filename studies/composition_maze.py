"""What composing two solved tasks gives at once, and how many samples the rest takes.

    python studies/composition_maze.py

A slippery maze has five goals. Task A pays 1 at three of them, and task B at three; they share one. Every other goal
pays -1. AND takes the minimum of the two rewards, and OR the maximum. Soft Q-learning has finished once its policy
has closed 95% of the gap between the uniform policy and the optimum, averaged over starts. Each way of learning takes
its best step size and exploration rate on five tuning seeds, and is then run on twenty others.
"""

import itertools
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import CenteredNorm

import rewardsmith as rs
from rewardsmith.core.intervals import bootstrap_interval
from rewardsmith.envs import Grid
from rewardsmith.tabular import evaluate, learners

MAZE = """
    G....#.......#....G
    .....#.......#.....
    ..#..#..###..#..#..
    ..#.....#.......#..
    ..####..#..######..
    ........#..........
    ####..#####..#..###
    ......#......#.....
    ..#####..#######...
    ..#......#.....#...
    ..#..#####..#..#...
    .....#......#......
    G....#...G..#.....G
"""
GAMMA, BETA, SLIP, CLOSED, BUDGET = 0.97, 100.0, 0.1, 0.95, 500_000
SETTINGS = [{"alpha": alpha, "epsilon": epsilon} for alpha, epsilon in itertools.product((0.1, 0.3, 0.7), (0, 0.2, 1))]
TUNING_SEEDS, SEEDS = range(100, 105), range(20)
GRID = Grid(MAZE, slip=SLIP)
MDP, CELLS = GRID.model(), GRID.layout.cells
GOALS = np.flatnonzero(CELLS == "G")
WANTED = {"A": GOALS[[0, 2, 3]], "B": GOALS[[1, 3, 4]]}


def reward(goals):
    return np.where(MDP.terminated, np.where(np.isin(MDP.next_states, goals), 1.0, -1.0), 0.0)


def ways(composed, solution_a):
    def starting_at(table):
        return lambda **settings: learners.SoftQLearning(
            composed.mdp, gamma=GAMMA, beta=BETA, initial_values=table, **settings
        )

    return {
        "scratch": starting_at(0.0),
        "scratch, optimistic": starting_at(1.0),
        "warm start from A": starting_at(solution_a.q),
        "warm start from f(Q)": starting_at(composed.zero_shot_q),
        "correction": composed.learner,
    }


def worth(composed, policy):
    return MDP.start @ evaluate(composed.mdp, policy, GAMMA, BETA)


def share_closed(composed):
    worst, best = worth(composed, np.full(MDP.shape, 0.25)), MDP.start @ composed.values
    return lambda policy: (worth(composed, policy) - worst) / (best - worst)


def steps_needed(make, score, settings, seed):
    agent = make(seed=seed, max_episode_steps=200, **settings)
    while agent.steps < BUDGET and score(agent.probabilities) < CLOSED:
        agent.learn(max(200, agent.steps // 6))
    return min(agent.steps, BUDGET)


def draw_maps(figure, panels, name, composed):
    maps = {
        f"{name}: f(Q)": (composed.zero_shot_values, {"vmin": 0, "vmax": 1}),
        "correction K": (composed.values - composed.zero_shot_values, {"cmap": "RdBu_r", "norm": CenteredNorm()}),
        "direct solution": (rs.solve(composed.mdp, GAMMA, BETA).values, {"vmin": 0, "vmax": 1}),
    }
    for panel, (title, (values, colours)) in zip(panels, maps.items(), strict=True):
        image = panel.imshow(np.where(CELLS == ".", values.reshape(CELLS.shape), np.nan), **colours)
        figure.colorbar(image, shrink=0.7)
        panel.set(title=title, xticks=[], yticks=[], facecolor="0.2")
        for goal in GOALS:
            label = "".join(task for task, goals in WANTED.items() if goal in goals)
            panel.text(*divmod(goal, CELLS.shape[1])[::-1], label, color="white", ha="center", va="center", size=7)


def main():
    rewards = [reward(goals) for goals in WANTED.values()]
    solutions = [rs.solve(MDP.with_rewards(each), GAMMA, BETA) for each in rewards]
    figure, rows = plt.subplots(2, 4, figsize=(13, 4.6), layout="constrained")
    for panels, (name, f) in zip(rows, {"AND": np.minimum, "OR": np.maximum}.items(), strict=True):
        composed = rs.compose(MDP, rewards, f, GAMMA, BETA, solutions=solutions)
        draw_maps(figure, panels[:3], name, composed)
        score = share_closed(composed)
        print(f"{name}: the zero-shot policy closes {score(composed.zero_shot_policy):.1%} of the gap")
        for way, make in ways(composed, solutions[0]).items():
            best = min(SETTINGS, key=lambda each: sum(steps_needed(make, score, each, seed) for seed in TUNING_SEEDS))
            steps = [steps_needed(make, score, best, seed) for seed in SEEDS]
            print(f"  {way:<21} {best}  steps {bootstrap_interval(steps)}", flush=True)
            panels[3].plot(np.divide(steps, 1000), [way] * len(steps), "o", alpha=0.4, clip_on=False)
        panels[3].set(title="thousands of steps", xlim=(0, None))
    figure.savefig(Path(__file__).parents[1] / "docs" / "img" / "composition_maze.png", dpi=80)


if __name__ == "__main__":
    main()
