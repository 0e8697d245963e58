"""Monte Carlo values on the path game, after one success and then one fall. Writes path_game.png."""

import numpy as np
from matplotlib.figure import Figure

from rewardsmith.envs import PathGame
from rewardsmith.tabular import learners

UP, RIGHT = 0, 1
RUNS = {"After a six-move success": [RIGHT, RIGHT, UP, UP, RIGHT, RIGHT], "After a later fall": [RIGHT, RIGHT, RIGHT]}

game = PathGame()
agent = learners.MonteCarlo(game, gamma=0.99)
cells, visited = game.layout.cells, set()
figure = Figure(figsize=(8, 3.1), layout="constrained")

for axes, (title, actions) in zip(figure.subplots(1, 2), RUNS.items(), strict=True):
    obs, _ = game.reset()
    for action in actions:
        next_obs, reward, terminated, _, _ = game.step(action)
        agent.observe(obs, action, reward, next_obs, terminated)
        visited |= {obs, next_obs}
        obs = next_obs

    axes.pcolormesh(np.where(cells == "X", 0.3, 0), cmap="Greys", vmin=0, vmax=1, edgecolors="grey", linewidth=0.5)
    for state in visited:
        row, column, *_ = game.decode(state)
        label = {"S": "start\n", "G": "goal\n"}.get(cells[row, column], "")
        axes.text(
            column + 0.5, row + 0.5, f"{label}{agent.values_with_own_reward[state]:.2f}", ha="center", va="center"
        )
    axes.set(title=title, xticks=[], yticks=[], aspect="equal", ylim=(len(cells), 0))

figure.savefig("path_game.png", dpi=90)
