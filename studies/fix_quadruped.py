"""Does the quadruped walk after its rewards are fixed? `air` pays for a leg held up, and `neg` for falling.

python studies/fix_quadruped.py [--rewards fixed written] [--seeds 5]

A score is the tracking term's total over 200 steps, which is at most 15. Standing still earns about 1.5.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
from fix_training import NETWORKS, PPO, SHARED, quicken_torch
from flawed_tasks import CASES

import rewardsmith as rs
from rewardsmith.gymtools.sources import load_object
from rewardsmith.report.fix import in_short

RUNS = Path(__file__).parent / "runs" / "fix_quadruped"
OPTIONS = PPO | SHARED | {"n_steps": 128, "learning_rate": 5e-4, "policy_kwargs": NETWORKS | {"log_std_init": -1}}
TRAINING = {"learner": "ppo", "options": OPTIONS, "steps": 200_000, "evaluations": 0}


def fix_of(name, make):
    if not (path := RUNS / f"{name}.json").exists():
        began = time.process_time()
        report = rs.audit(make, task_terms=["tracking_lin_vel"], seconds=1000, jobs=1)
        audit = time.process_time() - began
        (fix := rs.fix(report, seconds=max(30, 3 * audit))).save(path)
        seconds = time.process_time() - began - audit
        print(f"{name}: {report.verdict} in {audit:.0f} CPU s; {in_short(fix)}: {fix.report.verdict} in {seconds:.0f}")
    return rs.load(path)


def normalised(fix, make):
    """The rewards are so small that a new critic's noise would drown them."""
    return gym.wrappers.NormalizeReward(fix.wrap(make()) if fix else make())


def main(rewards, seeds):
    quicken_torch()
    task = load_object(f"{CASES / 'quadruped.py'}:task")
    for reward in rewards:
        for name in ("air", "neg"):
            make = load_object(f"{CASES / 'quadruped.py'}:{name}")
            variant = partial(normalised, fix_of(name, make) if reward == "fixed" else None, make)
            result = rs.compare({reward: variant}, task=task, seeds=seeds, output=RUNS / name, **TRAINING)
            print(f"{name}, {reward}: {result.scores[reward].round(1)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--rewards", nargs="+", choices=("fixed", "written"), default=("fixed", "written"))
    parser.add_argument("--seeds", type=int, default=5)
    main(**vars(parser.parse_args()))
