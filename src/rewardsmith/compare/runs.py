"""One run: a variant trained from one seed, and scored as it learns, in envs that the learner never touches."""

import threading
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from itertools import repeat

import gymnasium as gym
import numpy as np

from rewardsmith.compare.inputs import Digests, Recording, loaded_sources, recorded
from rewardsmith.compare.interfaces import PROBE_SEED, Translated
from rewardsmith.compare.pickling import PickledJob
from rewardsmith.compare.result import Failure, Run
from rewardsmith.compare.trainers import Trainer, Training, Variant
from rewardsmith.core.compat import TIME_LIMIT_MAX
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.gymtools.episode import random_policy
from rewardsmith.gymtools.evaluation import Evaluator
from rewardsmith.gymtools.sources import describe_error
from rewardsmith.gymtools.watchdog import supervised
from rewardsmith.tabular import learners
from rewardsmith.tabular.mdp import MDP
from rewardsmith.tabular.states import steps_from_start

_ENDLESS_TASK_STEPS = 1000
_EPISODES_AT_ONCE = 16  # a network is far quicker on a batch, but each episode needs an env
_PATIENCE = 10_000  # an episode that lasts this long is taken to be endless
_GLOBAL_STATE = threading.RLock()  # a Dask worker may have several threads, and runs share the global generators


@dataclass(frozen=True)
class Scoring:
    """What a score is: the mean task return of so many episodes, each of at most `horizon` steps.

    Attributes:
        action_wrappers: The depths of the variant's wrappers through which its policy's actions pass to the task.
    """

    task: Variant
    episodes: int
    horizon: int
    discount: float
    action_wrappers: tuple[int, ...] = ()


class Scorer(Evaluator):
    """Scores the policies of one run. Every policy, of every variant, meets the same episodes for one seed."""

    def __init__(self, scoring: Scoring, variant: Variant, seed: int) -> None:
        super().__init__(self._new_env, scoring.horizon, discount=scoring.discount, max_envs=_EPISODES_AT_ONCE)
        self._scoring, self._variant = scoring, variant
        self._seeds = np.random.SeedSequence(seed, spawn_key=[1]).generate_state(scoring.episodes).tolist()

    def __call__(self, policy: object) -> float:
        scoring, model = self._scoring, self._scoring.task.base
        if isinstance(model, MDP) and isinstance(policy, learners.Learner) and _has_a_row_per_state(policy, model):
            from rewardsmith.tabular.learners.drivers import sampled_return  # loads Numba

            limits = scoring.episodes, scoring.horizon, scoring.discount
            return sampled_return(model, policy.policy, *limits, self._seeds[0])
        return sum(episode.total for episode in self.play(policy, self._seeds)) / scoring.episodes

    def _new_env(self) -> gym.Env:
        task, depths = self._scoring.task(), self._scoring.action_wrappers
        return Translated(task, self._variant.unshaped(), depths) if depths else task


def episode_horizon(env: gym.Env) -> int:
    """Return how long a scored episode may last: to the env's own end, unless a trial shows that it may have none."""
    if env.has_wrapper_attr(TIME_LIMIT_MAX):
        limit = int(env.get_wrapper_attr(TIME_LIMIT_MAX))
        return limit if isinstance(env, gym.wrappers.TimeLimit) else max(limit, _PATIENCE)  # wrappers may add steps
    policy = random_policy(env.action_space, 0)
    with suppress(Exception):  # the runs will report an env that fails
        for _ in range(4):
            env.reset(seed=PROBE_SEED)
            if not any(any(env.step(action)[2:4]) for action in repeat(policy(None), _PATIENCE)):
                return _ENDLESS_TASK_STEPS
    return _PATIENCE


def model_horizon(mdp: MDP) -> int:
    """Return how long a scored episode of a model may last: ample time to reach its furthest state."""
    steps = steps_from_start(mdp)
    return max(_ENDLESS_TASK_STEPS, 4 * int(steps[np.isfinite(steps)].max()))


def _has_a_row_per_state(policy: "learners.Learner", model: MDP) -> bool:
    rows, states = policy.observations, model.observations
    return rows is states or (isinstance(rows, range) and isinstance(states, range) and rows == states)


@dataclass(frozen=True)
class RunSpec:
    """Everything that decides a variant's runs, but for the seed."""

    variant: Variant
    trainer: Trainer
    steps: int
    evaluations: int
    scoring: Scoring


@dataclass(frozen=True)
class RunJob:
    """A run that is yet to be made.

    Attributes:
        sources: The user's modules as the calling process has them, if the run is for another.
        records: Whether to record the files that the run opens.
    """

    variant: str
    seed: int
    pickled: PickledJob[RunSpec]
    sources: Digests = field(default_factory=dict)
    records: bool = False


def execute(job: RunJob) -> tuple[Run, Recording] | Failure:
    """Make a run in any process, whatever that ran before. Return it with the files that it opened."""
    try:
        with _GLOBAL_STATE, job.pickled.opened(job.seed) as spec, supervised():
            _check_sources(job)
            with recorded() if job.records else nullcontext(Recording()) as files:
                run = _run(spec, job)
            _check_sources(job)  # the run may have imported more
            return run, files
    except RewardsmithError as error:
        return Failure(job.variant, job.seed, str(error))
    except (Exception, SystemExit) as error:
        return Failure(job.variant, job.seed, describe_error(error))


def _check_sources(job: RunJob) -> None:
    held = loaded_sources() if job.sources else {}
    for file, found in held.items():
        if job.sources.get(file, found) != found:
            raise RewardsmithError(
                f"{file} has been edited, and this worker holds another version of it than the process that called "
                "compare. Reload that module or restart Python, and restart any cluster."
            )


def _run(spec: RunSpec, job: RunJob) -> Run:
    parts = min(spec.evaluations, spec.steps)
    checkpoints = [spec.steps * part // parts for part in range(parts)]
    curve: dict[int, float] = {}
    with Scorer(spec.scoring, spec.variant, job.seed) as scorer:

        def evaluate(step: int, policy: object) -> float:
            curve[int(step)] = score = scorer(policy)
            return score

        policy = spec.trainer(Training(spec.variant, spec.steps, job.seed, checkpoints, evaluate))
        # Stable-Baselines3 finishes its last rollout, and so may pass the budget.
        evaluate(max(spec.steps, getattr(policy, "num_timesteps", 0), *curve), policy)
    # A learner can tell the task's reward from the rest only where the variant is the task plus terms.
    on_task = spec.variant.base is spec.scoring.task.base
    steps, scores = zip(*sorted(curve.items()), strict=True)
    return Run(job.variant, job.seed, steps, scores, getattr(policy, "lifetime_return", None) if on_task else None)
