"""Q-learning steps a second: compiled on a model, on a live env, and as the loop that users write by hand.

python benchmarks/learners.py

Times are single-thread CPU time, interleaved, the best of three. They include building the learner.
"""

import gymnasium as gym
import numpy as np
from timing import best_times

import rewardsmith as rs
from rewardsmith.envs import Grid, open_map
from rewardsmith.tabular import learners

LIVE_STEPS, MODEL_STEPS = 30_000, 5_000_000


def python_loop(env, steps):
    q, random = np.zeros((env.observation_space.n, env.action_space.n)), np.random.default_rng(0)
    state, _ = env.reset(seed=0)
    for _ in range(steps):
        best = np.flatnonzero(q[state] == q[state].max())
        action = random.integers(len(q[state])) if random.random() < 0.1 else best[random.integers(len(best))]
        reached, reward, terminated, truncated, _ = env.step(action)
        q[state, action] += 0.25 * (reward + 0.99 * q[reached].max() * (not terminated) - q[state, action])
        state = env.reset()[0] if terminated or truncated else reached


def best_rates(runs):
    """Return each run's best rate in steps a second. A run is a function of the steps, and their number."""
    times = best_times([lambda run=run, steps=steps: run(steps) for run, steps in runs.values()], 3)
    return {name: runs[name][1] / seconds for name, seconds in zip(runs, times, strict=True)}


def measure(label, env, model):
    potential = rs.Potential(lambda state: state / model.n_states, gamma=0.99)
    runs = {
        "Python loop": (lambda steps: python_loop(env, steps), LIVE_STEPS),
        "live": (lambda steps: learners.QLearning(env).learn(steps), LIVE_STEPS),
        "model": (lambda steps: learners.QLearning(model).learn(steps), MODEL_STEPS),
        "model + potential": (lambda steps: learners.QLearning(model, potential).learn(steps), MODEL_STEPS),
    }
    rates = best_rates(runs)
    print(
        f"{label:24}",
        *(f"{name} {rate / 1e6:.3g}M ({rate / rates['Python loop']:.3g}x) " for name, rate in rates.items()),
    )


for size, slip in ((30, 0), (30, 0.2), (300, 0.2)):
    grid = Grid(open_map(size), slip=slip)
    measure(f"{size}×{size} grid, slip {slip}", grid, grid.model())
measure("Taxi-v4", gym.make("Taxi-v4"), rs.MDP.from_env("Taxi-v4"))

model = Grid(open_map(30)).model()
kinds = learners.Sarsa, learners.SoftQLearning, learners.DynaQ, learners.DynaQPlus, learners.MonteCarlo
others = best_rates({kind.__name__: (lambda steps, kind=kind: kind(model).learn(steps), 10**6) for kind in kinds})
print(f"{'30×30 grid, on the model':24}", *(f"{name} {rate / 1e6:.3g}M " for name, rate in others.items()))
