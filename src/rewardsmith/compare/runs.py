"""One run: a variant trained from one seed, and scored as it learns."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from rewardsmith.adapters.sources import describe_error
from rewardsmith.compare.parcels import Parcel
from rewardsmith.compare.result import Failure, Run
from rewardsmith.compare.scoring import Scorer, Scoring
from rewardsmith.compare.trainers import Trainer, Training, Variant
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.terms.curiosity.base import RUN_SEED

_GLOBAL_STATE = threading.RLock()  # a Dask worker may have several threads, and runs share the global generators


@dataclass(frozen=True)
class Plan:
    """Everything that decides a variant's runs, but for the seed."""

    variant: Variant
    trainer: Trainer
    steps: int
    evaluations: int
    scoring: Scoring


@dataclass(frozen=True)
class Job:
    """A run that is yet to be made. Its parcel holds a `Plan`."""

    variant: str
    seed: int
    parcel: Parcel


def execute(job: Job) -> Run | Failure:
    """Make a run, in any process. The outcome does not depend on what the process ran before."""
    try:
        with _GLOBAL_STATE, job.parcel.opened() as plan, seeded_globals(job.seed):
            return _run(plan, job)
    except RewardsmithError as error:
        return Failure(job.variant, job.seed, str(error))
    except (Exception, SystemExit) as error:
        return Failure(job.variant, job.seed, describe_error(error))


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators and new curiosity terms, give PyTorch one thread, and put them all back afterwards."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(RUN_SEED.reset, RUN_SEED.set(seed))
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.manual_seed(seed)
            torch.set_num_threads(1)
        yield


def _run(plan: Plan, job: Job) -> Run:
    parts = min(plan.evaluations, plan.steps)
    checkpoints = [plan.steps * part // parts for part in range(parts)]
    curve: dict[int, float] = {}
    with Scorer(plan.scoring, job.seed) as scorer:

        def evaluate(step: int, policy: object) -> float:
            curve[min(int(step), plan.steps)] = score = scorer(policy)
            return score

        policy = plan.trainer(Training(plan.variant, plan.steps, job.seed, checkpoints, evaluate))
        evaluate(plan.steps, policy)
    # A learner can tell the task's reward from the rest only where the variant is the task plus terms.
    on_task = plan.variant.base is plan.scoring.task.base
    steps, scores = zip(*sorted(curve.items()), strict=True)
    return Run(job.variant, job.seed, steps, scores, getattr(policy, "lifetime_return", None) if on_task else None)
