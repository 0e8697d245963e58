"""Free play against two baselines on the scrambled arm, what the arm learns in play, and its self-test.

python studies/free_play_arm.py      # 36 runs, about 15 CPU-minutes
"""

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation
from play_training import COLOURS, FIRST_UNSEEN_SEED, IMAGES, SEEDS, UNSEEN_WORLDS, Settings, Task, plot_costs, run

from rewardsmith.envs.scrambled_arm import SPEED

PLAY = 4
TASKS = [Task("ScrambledArm", cost, PLAY, from_start=True, rewards_seen=True) for cost in (10, 100)]
CANDIDATES = [
    Settings(steps=150_000, rate=5e-3, entropy=0.0, gae_lambda=0.8, normalise=True, layers=(64,)),
    Settings(steps=150_000, rate=1e-2, entropy=0.0, gae_lambda=0.3, normalise=True, layers=(64,)),
]
TUNING_SEED = 100
FRAMES_A_STEP = 3


def tuned(condition):
    """Return the candidate that does best for this condition, at the highest cost, on a seed of its own."""
    return max(CANDIDATES, key=lambda settings: run(TASKS[-1], condition, settings, TUNING_SEED)["score"])


def unseen_wirings(count):
    env = gym.make("rewardsmith/ScrambledArm-v0").unwrapped
    return np.array([env.reset(seed=FIRST_UNSEEN_SEED + world) and env.wiring for world in range(count)])


def wiring_known(record, wirings):
    """Return, for each opening step, how often a linear readout of the LSTM's cells gives the right wiring.

    Right means that each motor's joint and direction are right. The readout is fitted on half the worlds, and scored
    on the others.
    """
    half, shares = len(wirings) // 2, []
    for cells in record["memory"][: PLAY + 1]:
        inputs = np.column_stack([np.tanh(cells), np.ones(len(cells))])
        readout = np.linalg.lstsq(inputs[:half], wirings[:half].reshape(half, -1), rcond=1e-4)[0]
        guesses = (inputs[half:] @ readout).reshape(wirings[half:].shape)
        strongest = np.abs(guesses) == np.abs(guesses).max(axis=1, keepdims=True)
        shares.append((np.sign(guesses) * strongest == np.sign(wirings[half:])).all(axis=(1, 2)).mean())
    return shares


def plot_knowledge(axes, settings):
    for condition in "free play", "rewards on":
        records = [run(TASKS[-1], condition, settings[condition], seed) for seed in SEEDS]
        shares = np.array([wiring_known(record, unseen_wirings(UNSEEN_WORLDS)) for record in records])
        effort = np.mean([np.abs(record["actions"][:PLAY]).mean() for record in records])
        print(f"{condition}: wiring known {shares.mean(axis=0).round(2)}, mean opening command {effort:.2f}")
        axes.plot(shares.T, color=COLOURS[condition], alpha=0.25, linewidth=1)
        axes.plot(shares.mean(axis=0), "o-", color=COLOURS[condition], label=condition)
    axes.axhline(1 / 8, color="grey", linestyle=":", label="chance")
    axes.set(xlabel="opening steps taken", ylabel="wiring read right from the LSTM", xticks=range(PLAY + 1))
    axes.set(ylim=(0, 1.02), title=f"cost {TASKS[-1].cost}")
    axes.legend()


def arm_points(angles):
    headings = np.cumsum(angles)
    return np.cumsum([0, *np.cos(headings)]), np.cumsum([0, *np.sin(headings)])


def animate(record):
    """Draw one agent in the first four unseen worlds that are wired differently."""
    wirings = unseen_wirings(20)
    worlds = np.sort(np.unique(np.sign(wirings) + 0.0, axis=0, return_index=True)[1])[:4]
    figure, panels = plt.subplots(1, len(worlds), figsize=(8, 2.7), layout="constrained")
    arms = []
    for axes, world in zip(panels, worlds, strict=True):
        motors = [f"motor {motor + 1}: {name} {speed:+.1f}" for motor, name, speed in connections(wirings[world])]
        axes.plot(*arm_points(record["obs"][0, world, 2:4]), "o--", color="silver")
        axes.plot([0, 2], [-0.06, -0.06], color="tab:red", linewidth=1)
        axes.set(xlim=(-0.3, 2.2), ylim=(-1.2, 2.1), aspect="equal", xticks=[], yticks=[])
        axes.set_xlabel("\n".join(motors), fontsize=9)
        arms += axes.plot([], [], "o-", linewidth=3)

    def draw(frame):
        step, part = divmod(frame, FRAMES_A_STEP)
        figure.suptitle(f"self-test, step {step + 1}" if step < PLAY else f"scored, step {step + 1 - PLAY}")
        for arm, world in zip(arms, worlds, strict=True):
            move = SPEED * wirings[world] @ record["actions"][step, world] * (part + 1) / FRAMES_A_STEP
            arm.set_data(*arm_points(record["obs"][step, world, :2] + move))
            arm.set_color("tab:orange" if step < PLAY else "tab:blue")

    movie = FuncAnimation(figure, draw, frames=len(record["obs"]) * FRAMES_A_STEP)
    movie.save(IMAGES / "free_play_arm.gif", writer="pillow", fps=8, dpi=70)


def connections(wiring):
    return [(motor, ("shoulder", "elbow")[joint], wiring[joint, motor]) for motor, joint in np.argwhere(wiring.T)]


def main():
    settings = {condition: tuned(condition) for condition in COLOURS}
    figure, (returns, gains, knowledge) = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    plot_costs(returns, gains, TASKS, settings)
    plot_knowledge(knowledge, settings)
    figure.suptitle("Scrambled arm: RecurrentPPO in unseen worlds (95% intervals)")
    figure.savefig(IMAGES / "free_play_arm.png", dpi=90)
    animate(dict(run(TASKS[-1], "free play", settings["free play"], SEEDS[0])))


if __name__ == "__main__":
    main()
