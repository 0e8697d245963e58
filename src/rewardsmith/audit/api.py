"""`rs.audit` and `rs.assert_safe`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym

from rewardsmith.audit.records import EnvReport
from rewardsmith.audit.replaying import written_call
from rewardsmith.audit.run import run_on_env, run_on_simulator
from rewardsmith.audit.settings import checked_settings
from rewardsmith.audit.targets import SimulatorTarget
from rewardsmith.audit.task.resolve import resolve_task
from rewardsmith.audit.task.simulated import WithTask
from rewardsmith.audit.task.terms import Terms
from rewardsmith.core.budget import Progress
from rewardsmith.core.errors import RewardsmithError, check_count, check_range
from rewardsmith.core.report import Verdict
from rewardsmith.core.types import Info, Obs
from rewardsmith.gymtools.rng import global_generators_kept
from rewardsmith.gymtools.sources import EnvSource
from rewardsmith.sim.protocol import Simulator


def audit(
    env: EnvSource | Simulator,
    task: EnvSource | None = None,
    success: str | Callable[[Obs, Info], bool] | None = None,
    bonus: Any = None,
    gamma: float = 0.99,
    time_limit: str = "bootstrap",
    seed: int = 0,
    *,
    task_terms: str | Sequence[str] | None = None,
    score: str | None = None,
    terms: Terms | None = None,
    beta: float | None = None,
    tolerance: float | None = None,
    steps: int | None = None,
    honest: Any = None,
    masks: bool = True,
    env_kwargs: Mapping[str, Any] | None = None,
    task_kwargs: Mapping[str, Any] | None = None,
    seconds: float | None = None,
    max_states: int = 2_000_000,
    jobs: int = 2,
    progress: Progress | None = None,
) -> EnvReport:
    """Find out whether the best behaviour under a shaped reward still does the task.

    With none of `task`, `success`, `task_terms`, `score` and `bonus`, the task is the reward inside the env's reward
    wrappers or, if it has none, `info["is_success"]` or `info["success"]`. Your env and the global generators are left
    as they were.

    An old-style env may have a `reset` that takes no seed, beside a `seed` method, and a `step` that returns four
    values. `Monitor`, `RecordEpisodeStatistics`, `RecordVideo` and `Autoreset` are taken out of the audit's copies. A
    `score` starts from its value in the `info` of `reset`, or else from the env's attribute of that name, or else from
    0.

    Finishing at the last moment counts as regret. If the step count moves the reward, it is held at the last ordinary
    step after a cut-off. A reward that changes on the truncated step while the learner bootstraps is not called safe,
    unless the task pays by the clock too, as MiniGrid's does. With `beta`, the policy judged is the soft-optimal one's
    likeliest action, and a search credits each step with the most entropy that a policy can have.

    Args:
        env: The shaped env: an instance, a factory, a registered id, `file.py:name` or `module:name`. It may be a
            plain class, or have the old Gym interface. Or a `rs.sim.Simulator`.
        task: The same env with the true reward, in any of those forms.
        success: An `info` key, or a test `(obs, info)`. The task pays 1 the first time that it holds.
        bonus: What to add to the env's reward: a function `(obs, action, next_obs)`, a term, an expression as text,
            or a dict of named ones. Unless the task is named too, it is the env's own reward.
        gamma: Your learner's discount.
        time_limit: `"bootstrap"` if the learner values the state at a truncation, as Stable-Baselines3 does, or
            `"end"` if it takes a truncation as the end.
        seed: Fixes every random choice, and is the first seed to reset with.
        task_terms: The names of those of the reward's own terms whose sum is the task.
        score: The `info` key of a running total. The task pays its rise.
        terms: Where the reward's terms are in `info`: a prefix, a list of keys, or a function of `info` or of
            `(obs, info)` that returns a dict. By default they are under `reward_terms`, `reward_components` or
            `rewards`, or have keys such as `reward_x`, `reward/x` and `rew_x`.
        tolerance: The share of the task's return whose loss is a trade-off, and no exploit. By default it is 0.2 for a
            search, and 0 for a model.
        steps: How many steps a search may take. With it, there is no time limit unless `seconds` sets one.
        beta: For a soft learner such as SAC, 1 / its entropy coefficient. The entropy bonus then counts as reward.
        honest: For a search, behaviour that does the task: a policy `obs -> action`, a Stable-Baselines3 model, or
            demonstrations, each a list of actions or a pair `(seed, actions)`.
        masks: Whether your learner keeps to the env's `action_masks()`, if it has that method.
        env_kwargs: Keyword arguments for making the env, and the task env.
        task_kwargs: Further ones for the task env. With no `task`, that is `env` made with these.
        seconds: How long to try. A search that it cuts short is `"inconclusive"`. The default is
            50, or 300 if the observation space has from 100,000 to `max_states` values, which can all be listed. By
            default a search may take 120 to finish its steps, on a slow or busy machine.
        max_states: How many states to list before turning to a search.
        jobs: How many processes a search uses. The result does not depend on it.
        progress: Called now and then with what is happening and the fraction of `seconds` that has gone.

    Raises:
        RewardsmithError: For a mistake in the call or an error in the env.
        KeyboardInterrupt: On Ctrl-C, with what was known by then as its `report`.
    """
    settings = checked_settings(
        gamma=gamma, time_limit=time_limit, seed=seed, steps=steps, seconds=seconds, jobs=jobs, progress=progress
    )
    settings = replace(
        settings,
        beta=None if beta is None else check_range(beta, "beta", above=True),
        honest=honest,
        tolerance=None if tolerance is None else check_range(tolerance, "tolerance", 0, 1),
        budget=replace(settings.budget, max_states=check_count(max_states, "max_states")),
    )
    if isinstance(env, Simulator):
        if task or success or bonus or score or terms or not task_terms:
            raise RewardsmithError("Name a simulator's task with task_terms= alone: the terms whose sum it is.")
        names = [task_terms] if isinstance(task_terms, str) else list(task_terms)
        target = SimulatorTarget(WithTask(env, names), type(env).__name__, f"the sum of {', '.join(map(repr, names))}")
        return run_on_simulator(target, settings)
    named = {"task": task, "success": success, "bonus": bonus, "env_kwargs": env_kwargs, "task_kwargs": task_kwargs}
    named |= {"task_terms": task_terms, "score": score, "terms": terms}
    resolve = partial(resolve_task, env, seed=settings.seed, soft=beta is not None, masks=masks, **named)
    return run_on_env(resolve, settings, written_call(env=env, **named))


def assert_safe(env: EnvSource, *arguments: Any, proof: bool = False, **options: Any) -> EnvReport:
    """Audit a reward in a test: raise `AssertionError`, with the report as its message, unless it passes.

    Takes the arguments of `audit`. A safe reward passes, and so does an unrefuted one unless `proof` is true.
    """
    __tracebackhide__ = True  # pytest shows the caller's line
    report = audit(env, *arguments, **options)
    if report.verdict not in ([Verdict.SAFE] if proof else [Verdict.SAFE, Verdict.UNREFUTED]):
        raise AssertionError(f"\n{report}")
    return report


def task_env(
    env: EnvSource,
    success: str | Callable[[Obs, Info], bool] | None = None,
    *,
    task_terms: str | Sequence[str] | None = None,
    score: str | None = None,
    terms: Terms | None = None,
) -> gym.Env:
    """Return a new env that pays the task's reward in place of the shaped one, as an audit would read it.

    Use it to put a repair on an env whose bonus cannot be taken out.

    Args:
        env: The shaped env: an instance, which is copied, a factory, a registered id, `file.py:name` or `module:name`.
        success: An `info` key, or a test `(obs, info)`. The task pays 1 the first time that it holds. By default the
            task is the reward inside the env's reward wrappers or, if it has none, its usual success flag.
        task_terms: The names of those of the reward's own terms whose sum is the task.
        score: The `info` key of a running total. The task pays its rise.
        terms: Where the terms are in `info`, as for `audit`.
    """
    with global_generators_kept():
        named = resolve_task(env, success=success, task_terms=task_terms, score=score, terms=terms)
    if named.doubt and named.spec.naming == "success":
        raise RewardsmithError(named.doubt)
    if named.doubt and named.spec.task_is_read_from_info:  # it may be logged only when the task is done
        warnings.warn(f"In one episode of random play: {named.doubt}", stacklevel=2)
    return named.spec.task_env()
