"""Does a fixed reward teach the task? Beside it: the reward as written, success alone, and `report.repair()`.

python studies/fix_training.py [--learner ppo|sac] [--tasks NAME ...] [--rewards NAME ...] [--seeds 5]

A run has learned the task if its final policy succeeds in 24 episodes of 30. Every reward gets the same settings, which
were chosen on the tasks that the fix was developed on. The reward `chosen` is `rs.fix(report, learner=...)`, whose
trial runs use other seeds than these. The learners are Stable-Baselines3's. It resumes if stopped.
"""

import argparse
import time
from functools import cache, partial
from pathlib import Path

import torch
from flawed_tasks import HELD_OUT, TASKS
from scipy.stats import binomtest

import rewardsmith as rs
from rewardsmith.report.fix import in_short

RUNS = Path(__file__).parent / "runs" / "fix_training"
NETWORKS = {"net_arch": [64, 64], "optimizer_kwargs": {"eps": 1e-5, "fused": True}}
PPO = {"n_envs": 16, "n_steps": 64, "batch_size": 256, "n_epochs": 8, "learning_rate": 1e-3}
SAC = {"n_envs": 4, "batch_size": 128, "learning_starts": 1000, "learning_rate": 3e-3}
SHARED = {"normalize_observations": True, "policy_kwargs": NETWORKS}
OTHER_LENGTHS = {"pick": 100_000, "point_maze": 30_000, "door_key": 30_000, "cheetah": 40_000}
LEARNERS = {  # each with its options, and its steps on each task
    "ppo": (PPO | SHARED, dict.fromkeys(TASKS, 50_000) | OTHER_LENGTHS),
    "sac": (SAC | SHARED, dict.fromkeys(("point_maze", "pendulum", "continuous_car"), 10_000)),
}
REWARDS = "fixed", "written", "success", "repaired", "chosen"
EPISODES, LEARNED, FIRST_SEED = 30, 0.8, 100


@cache
def audited(task):
    began = time.process_time()
    report = rs.audit(TASKS[task], success="is_success", seconds=1000, jobs=1)
    print(f"{task}: {report.verdict} in {time.process_time() - began:.0f} CPU s", flush=True)
    return report, time.process_time() - began


def found(task, name, **training):
    """Return a task's fix or repair, from its file if an earlier run made it."""
    if not (path := RUNS / f"{task}-{name}.json").exists():
        (report, seconds), began = audited(task), time.process_time()
        if name == "repaired":
            report.repair().save(path)
        else:
            (fix := rs.fix(report, seconds=max(30, 3 * seconds), **training)).save(path)
            verdict = fix.report and fix.report.verdict
            print(f"  {name}: {in_short(fix)}; {verdict} in {time.process_time() - began:.0f} CPU s", flush=True)
            found(task, "repaired")
    return rs.load(path)


def success_alone(make):
    return rs.task_env(make, success="is_success")


def wrapped(fix, make):
    return fix.wrap(make())


def variant(task, reward, learner, training):
    if reward in ("written", "success"):
        return TASKS[task] if reward == "written" else []
    if reward == "repaired":
        return found(task, reward)
    fix = found(task, reward) if reward == "fixed" else found(task, f"{reward}-{learner}", **training)
    return TASKS[task] if fix.outcome == "failed" else partial(wrapped, fix, TASKS[task])


def share(learned, runs):
    low, high = binomtest(learned, runs).proportion_ci(method="wilson")
    return f"{learned} of {runs}, {learned / runs:.0%} [{low:.0%}, {high:.0%}]"


def quicken_torch():
    """Networks this small lose time to threads and to checks."""
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)


def main(learner, tasks, rewards, seeds):
    quicken_torch()
    options, steps = LEARNERS[learner]
    for reward in rewards:
        learned = {}
        for task in tasks or steps:
            training = {"learner": learner, "options": options, "steps": steps[task]}
            scores = rs.compare(
                {reward: variant(task, reward, learner, training)},
                task=partial(success_alone, TASKS[task]),
                seeds=range(FIRST_SEED, FIRST_SEED + seeds),
                evaluations=0,
                episodes=EPISODES,
                output=RUNS / learner / task,
                **training,
            ).scores[reward]
            learned[TASKS[task]] = (scores >= LEARNED - 1e-9).tolist()
            print(f"{reward:9}{task:15}{sum(learned[TASKS[task]])} of {len(scores)}  {scores.round(2)}", flush=True)
        for name, group in {"held out": HELD_OUT, "all": learned}.items():
            if runs := [run for task in group for run in learned.get(task, ())]:
                print(f"{reward:9}{name:15}{share(sum(runs), len(runs))}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--learner", choices=LEARNERS, default="ppo")
    parser.add_argument("--tasks", nargs="+", choices=TASKS)
    parser.add_argument("--rewards", nargs="+", choices=REWARDS, default=REWARDS)
    parser.add_argument("--seeds", type=int, default=5)
    main(**vars(parser.parse_args()))
