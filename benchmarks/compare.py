"""Wall time of one comparison with one worker and with two. It needs two idle cores.

python benchmarks/compare.py

A process's first parallel call also starts the workers, so it is shown apart.
"""

import time

import gymnasium as gym

import rewardsmith as rs


def pickup(obs, action, next_obs):
    return 3.0 * (action == 4)


def seconds(jobs, steps=300_000):
    start = time.perf_counter()
    result = rs.compare(
        {"sparse": [], "pickup": [pickup]}, task=lambda: gym.make("Taxi-v4"), steps=steps, seeds=4, jobs=jobs
    )
    return time.perf_counter() - start, result.runs


seconds(1, steps=10)  # loads the compiled code
serial, expected = seconds(1)
print(f"one worker: {serial:.1f} s")
for label in ("two workers, started in the call", "two workers, already running"):
    parallel, runs = seconds(2)
    print(f"{label}: {parallel:.1f} s, {serial / parallel:.2f}x, same result: {runs == expected}")
