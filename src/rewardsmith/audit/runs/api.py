"""`rs.audit_run`."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rewardsmith.audit.runs.against_search import with_search
from rewardsmith.audit.runs.episodes import RunLog
from rewardsmith.audit.runs.logs.reading import read_run
from rewardsmith.audit.runs.naming import TaskNaming
from rewardsmith.audit.runs.playing import NewPolicy, greedy, play_run
from rewardsmith.audit.runs.progress import course_of
from rewardsmith.audit.runs.recording import recorded_weights
from rewardsmith.audit.runs.records import RunReport
from rewardsmith.audit.runs.sources import Policies, located, policies_of, table_of
from rewardsmith.audit.runs.verdict import judge
from rewardsmith.audit.settings import checked_settings
from rewardsmith.audit.task.resolve import ResolvedTask, resolve_task
from rewardsmith.audit.task.terms import Terms
from rewardsmith.audit.tolerance import DEFAULT_TOLERANCE
from rewardsmith.core.budget import Progress
from rewardsmith.core.errors import RewardsmithError, check_count, check_range
from rewardsmith.core.files import PathLike
from rewardsmith.core.report import Verdict
from rewardsmith.core.types import Info, Obs
from rewardsmith.gymtools.rng import global_generators_kept
from rewardsmith.gymtools.sources import EnvSource


def audit_run(
    source: Any,
    env: EnvSource | None = None,
    *,
    success: str | Callable[[Obs, Info], bool] | None = None,
    task_terms: str | Sequence[str] | None = None,
    score: str | None = None,
    task: EnvSource | None = None,
    terms: Terms | None = None,
    columns: Mapping[str, str] | None = None,
    gamma: float | None = None,
    time_limit: str = "bootstrap",
    tolerance: float | None = None,
    episodes: int = 20,
    vec_normalize: PathLike | bool = True,
    search: bool = True,
    honest: Any = None,
    steps: int | None = None,
    seconds: float | None = None,
    jobs: int = 2,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    task_kwargs: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> RunReport:
    """Find out whether a trained agent is gaming its reward, and through which term.

    `success`, `task_terms`, `score`, `task`, `terms`, `time_limit`, `env_kwargs` and `task_kwargs` are as for
    `rs.audit`, with a table's columns for the keys of `info`. `honest`, `steps`, `seconds` and `jobs` go to its search.

    A log is unsafe if episodes that lose more than `tolerance` of the task beat the best paid honest episode from the
    same start by more than luck. Where starts only look alike, the reward or one term must pay them further above every
    honest episode than it spreads among them. A `score` counts from its value at the reset. If a log lacks that,
    each first step is left out of the task, the reward and the terms.

    A CSV file may have a title, blank rows, semicolons or tabs, decimal commas, and lists as Python prints them. The
    case of column names does not matter. Of a folder of checkpoints, at most 12 are played, from the first to the last.
    Policies act greedily, and keep to their recurrent state and `action_masks()`.

    Args:
        source: A folder from `rs.record`; a CSV or Parquet file, or a data frame, with a row for each step or each
            episode; or a Minari dataset, or its folder. Or, with `env`: a policy, a dict of them by training step, or a
            Stable-Baselines3 checkpoint or a folder of them. **Loading a checkpoint runs the pickle in it**, as loading
            an env's file runs its code.
        env: The env with the reward that was trained on, in any form that `rs.audit` takes.
        columns: The table's name for each of ours that it spells another way, as `{"episode": "trial"}`.
        gamma: Your learner's discount. By default it is the model's own, or else 0.99.
        tolerance: The share of the task's return whose loss is a trade-off, and no exploit. By default it is 0.2,
            and for a model of `env` 0.
        episodes: How many each policy plays, all from the same seeds.
        vec_normalize: The file of a checkpoint's `VecNormalize`, or whether to look for it beside the checkpoint.
        search: Whether to audit `env` too, unless the agent is seen to succeed and nothing is amiss.
        seed: The first seed to reset with.

    Raises:
        RewardsmithError: For a mistake in the call, a log that cannot be read, or an error in the env.
    """
    began, source = time.time(), located(source)
    allowed = DEFAULT_TOLERANCE if tolerance is None else check_range(tolerance, "tolerance", 0, 1)
    episodes = check_count(episodes, "episodes")
    policies = policies_of(source, vec_normalize)
    gamma = ((policies and policies.gamma) or 0.99) if gamma is None else gamma
    effort = {"steps": steps, "seconds": seconds, "jobs": jobs, "progress": progress, "seed": seed}
    gamma = checked_settings(gamma=gamma, time_limit=time_limit, **effort).gamma  # type: ignore[arg-type]
    bootstraps = time_limit == "bootstrap" and gamma < 1
    named: dict[str, Any] = {"success": success, "task_terms": task_terms, "score": score, "terms": terms}
    in_env: dict[str, Any] = named | {"task": task, "env_kwargs": env_kwargs, "task_kwargs": task_kwargs}
    if env is None and (policies or task or task_kwargs or env_kwargs or honest is not None):
        what = "A policy or a checkpoint has to be played" if policies else "task=, honest= and env_kwargs= need an env"
        raise RewardsmithError(f"{what}. Pass the env that it was trained on, as env= (--env).")
    with ExitStack() as cleanup:  # judging may read the table's actions
        if env is not None and policies:
            with global_generators_kept():
                resolved = resolve_task(env, seed=seed, **in_env)
                run = _played(resolved, policies.thinned(), range(seed, seed + episodes), gamma, bootstraps, progress)
        else:
            naming, columns = TaskNaming.of(**named), dict(columns or {})
            run = read_run(table_of(source, naming, columns, cleanup), naming, columns, gamma, bootstraps)
        course = course_of(run, allowed)
        report = judge(run, course, allowed, time_limit)
    if isinstance(source, Path) and source.is_dir() and (weights := recorded_weights(source)):
        report = replace(report, pay={name: replace(pay, weight=weights.get(name)) for name, pay in report.pay.items()})
    if env is not None:
        from rewardsmith.audit.api import audit  # loads Numba, which a log alone does not need

        # The search tries whatever it is given as honest, so this way it cannot miss what the agent has found.
        known = policies.loaders[max(policies.loaders)]() if policies and honest is None else honest
        settings = {"gamma": gamma, "time_limit": time_limit, "tolerance": tolerance, "honest": known, **effort}
        report = replace(report, audit_env=partial(audit, env, **in_env, **settings))
        is_clear = report.verdict is Verdict.UNREFUTED and report.agent == "honest" and report.task_is_success
        if search and not is_clear:
            with global_generators_kept():
                _check_same_task(run, resolve_task(env, seed=seed, **in_env))
                report = with_search(report, run, course, report.env_report, allowed)
    return replace(report, seconds=time.time() - began)


def _played(
    resolved: ResolvedTask, policies: Policies, seeds: range, gamma: float, bootstraps: bool, progress: Progress | None
) -> RunLog:
    count = len(policies.loaders)

    def plays() -> Iterator[tuple[int, str, int, NewPolicy]]:
        for done, (step, load) in enumerate(policies.loaders.items()):
            name = f"step {step:,}" if count > 1 else "the policy"
            if progress:
                progress(f"Playing {name}", done / count)
            new_policy = greedy(load(), f"The policy{f' of {name}' * (count > 1)}")
            yield from ((step, name, seed, new_policy) for seed in seeds)

    run = play_run(resolved, plays(), gamma, bootstraps)
    if resolved.doubt and resolved.guessed and not run.episodes.task.any():
        raise RewardsmithError(resolved.doubt)
    who = "the policy" if count == 1 else f"each of {count} checkpoints"
    coverage = f"{len(seeds):,} episodes of {who}, acting greedily in {run.source}.{policies.remarks}"
    return replace(run, source=policies.name, coverage=coverage)


def _check_same_task(run: RunLog, resolved: ResolvedTask) -> None:
    if run.episodes.task_is_success != (resolved.spec.naming == "success"):
        raise RewardsmithError(
            f"The log's task is {run.task}, and the env's is {resolved.description}. Name one for both, with success=, "
            "task_terms= or score=."
        )
