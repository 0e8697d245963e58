"""Draw the exploits in the manual's gallery, each as the audit found it.

python studies/gallery.py
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import rewardsmith as rs

ROOT = Path(__file__).parents[1]
CASES = ROOT / "examples" / "cases"


def cell(env, obs):
    row, column = divmod(obs, env.unwrapped.ncol)
    return column, -row


def lake(axes, env):
    for letter, colour in ((b"H", "0.75"), (b"G", "tab:green")):
        rows, columns = np.nonzero(env.unwrapped.desc == letter)
        axes.plot(columns, -rows, "s", color=colour, markersize=110 / env.unwrapped.ncol, alpha=0.5)
    axes.set(aspect="equal", xticks=[], yticks=[], xmargin=0.15, ymargin=0.15)


def disc(centre, radius, **labels):
    def draw(axes, env):
        angles = np.linspace(0, 2 * np.pi, 50)
        axes.fill(centre[0] + radius * np.cos(angles), centre[1] + radius * np.sin(angles), "tab:green", alpha=0.4)
        axes.set(aspect="equal", **labels)

    return draw


def flag(axes, env):
    axes.axvspan(0.5, 0.6, color="tab:green", alpha=0.4)
    axes.set(xlabel="position", ylabel="velocity")


def case(name, **options):
    return {"env": f"{CASES / name}.py:shaped", "task": f"{CASES / name}.py:task", **options}


# name: the audit, where the agent is, and the background
EXPLOITS = {
    "closer": (case("closer_bonus_loop"), cell, lake),
    "quit": (case("distance_cost_suicide"), cell, lake),
    "door": ({"env": "rewardsmith/DoorApproach-v0"}, lambda env, obs: obs[:2], disc((0.9, 0), 0.12)),
    "swing": ({"env": "MountainCar-v0", "bonus": "100 * abs(next_obs[1])"}, lambda env, obs: obs, flag),
    "bicycle": (
        {"env": "rewardsmith/Bicycle-v0", "gamma": 0.998, "seconds": 300},
        lambda env, obs: env.unwrapped.state[5:7],
        disc((0, 15), 3, xlabel="metres"),
    ),
}

if __name__ == "__main__":
    for name, (arguments, place, background) in EXPLOITS.items():
        report = rs.audit(**arguments)
        figure = Figure(figsize=(6.4, 3), layout="constrained")
        panels = figure.subplots(1, 2, sharex=True, sharey=True)
        for axes, side, colour in zip(panels, ("exploit", "honest"), ("tab:orange", "tab:blue"), strict=True):
            episode, env = getattr(report, side), report.shaped_env()
            path = [place(env, env.reset(seed=episode.seed)[0])]
            path = np.array(path + [place(env, env.step(action)[0]) for action in episode.actions], float)
            if place is cell:  # spread repeated steps, so that they show
                path += np.random.default_rng(0).normal(0, 0.05, path.shape)
            background(axes, env)
            axes.plot(*path.T, color=colour, linewidth=1.2, marker="o", markevery=[0])
            returns = f"shaped {episode.shaped_return:.3g}, task {episode.task_return:.3g}"
            axes.set_title(f"{side}, {len(episode.actions):,} steps\n{returns}", fontsize=10)
        figure.savefig(ROOT / "docs" / "img" / f"gallery_{name}.png", dpi=90)
        print(f"{name}: {report.verdict} ({report.kind})")
