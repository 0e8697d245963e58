"""`rs.compare`: train on each reward, over seeds, and score on the task."""

import math
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

import joblib

from rewardsmith.audit.records import EnvReport
from rewardsmith.compare.inputs import loaded_sources
from rewardsmith.compare.preparation import (
    audit_variants,
    open_stores,
    pickle_specs,
    read_task,
    read_variants,
    scored_steps,
    try_envs,
)
from rewardsmith.compare.result import Comparison, Failure, Run, default_threshold
from rewardsmith.compare.runs import RunJob, RunSpec, Scoring, execute
from rewardsmith.compare.store import RunStore
from rewardsmith.compare.trainers import NEURAL, TABULAR, make_trainer
from rewardsmith.core.errors import RewardsmithError, check_count, check_gamma, check_range
from rewardsmith.core.files import PathLike
from rewardsmith.core.parallel import WorkerDiedError, run_jobs
from rewardsmith.gymtools.sources import EnvSource
from rewardsmith.tabular.mdp import MDP

MAX_RUNS = MAX_SCORED = 1_000_000

Outcomes = Mapping[tuple[str, int], Run | Failure]  # by variant and seed


class ComparisonInterrupted(KeyboardInterrupt):
    """Ctrl-C during a comparison. `result` holds the runs that had finished, and lists the rest as failures."""

    def __init__(self, result: Comparison) -> None:
        super().__init__("The comparison was interrupted. This error's `result` holds the finished runs.")
        self.result = result


def compare(
    variants: Mapping[str, object] | EnvReport,
    *,
    task: EnvSource | MDP | None = None,
    learner: str | Callable[..., object] = "q",
    options: Mapping[str, Any] | None = None,
    gamma: float | None = None,
    steps: int = 100_000,
    seeds: int | Iterable[int] = 10,
    evaluations: int = 20,
    episodes: int = 10,
    evaluation_steps: int | None = None,
    discounted: bool = False,
    threshold: float | None = None,
    jobs: int = 1,
    cluster: object = None,
    output: PathLike | None = None,
) -> Comparison:
    """Train a learner on each reward variant from each seed, and score every run on the task reward.

    The result is the same serially, in parallel and on a cluster. A run that fails is reported, and the rest are kept.

    Each run gets a fresh copy of your objects, and seeds the global generators of Python, NumPy and PyTorch. A term
    that refers to an env instance follows its copy. A term that has served an env starts afresh unless it is frozen: to
    start from a trained one, pass `term.copy()`. Stable-Baselines3 runs on one CPU thread unless `options` has a
    `device`, and finishes its last rollout, so it may pass `steps`.

    Scoring applies a variant's action wrappers, except those that only add noise or delay. A maskable model is scored
    under the task's `action_masks()`, and a recurrent one keeps its state.

    Workers have the call's working folder, environment and import path, and what you have assigned in your own
    packages. Dask workers keep their own folder and path, and the call waits while a cluster has none. A run fails if
    its worker holds another version of one of your modules: after an edit, restart Python and the cluster. A run whose
    worker dies is tried once more, and a failed run is not saved.

    Args:
        variants: The rewards, by name, with the baseline first. Each is an env in any form that `rs.audit` takes,
            an `MDP`, or terms to add to the task (`[]` for none). An audit report instead stands for its sparse,
            flawed, repaired and fixed rewards, and supplies `task` and `gamma`.
        task: The env or `MDP` that pays the task reward. Scoring uses copies of its own.
        learner: `"q"`, `"sarsa"`, `"soft_q"`, `"dyna_q"`, `"dyna_q_plus"`, `"monte_carlo"`, `"ppo"`, `"dqn"`, `"sac"`,
            or a function `(make_env, steps, seed)` that returns a policy. If that has a parameter `evaluate`, it
            may call `evaluate(step, policy)` to add points to its curve.
        options: Keyword arguments for the learner. The neural ones also take `n_envs` and `normalize_observations`.
        gamma: The learner's discount. It is 0.99 by default.
        steps: Each run's budget of env steps.
        seeds: How many seeds, counted from 0, or the seeds themselves.
        evaluations: The number of evenly spaced scores before the final one.
        episodes: The number of episodes in a score. The policy acts greedily in them.
        evaluation_steps: The most steps in a scored episode. By default it runs to the env's own end, or for 1,000
            steps if the task's episodes can be endless. A model with states further away than that allows gets more.
        discounted: Whether scores are discounted by `gamma`, rather than plain sums.
        threshold: The score that counts as having learned the task. By default it is the score that three quarters
            of the best variant's runs end at or above, less 5% of the smaller of its size and its gain from training.
        jobs: The number of worker processes, or -1 for one on each core.
        cluster: A Dask scheduler's address, or a Dask cluster or client, to run on instead.
        output: A folder in which to save each finished run. The same call then resumes.

    Raises:
        RewardsmithError: If the call is mistaken, an env cannot be made, or every run fails.
        KeyboardInterrupt: On Ctrl-C. If any run had finished, its `result` is the comparison so far.
    """
    if not isinstance(options, Mapping | None):
        raise RewardsmithError(f'options must be a dict, such as {{"alpha": 0.5}}, but it is {options!r:.80}.')
    options = dict(options or {})
    tabular = isinstance(learner, str) and learner in TABULAR
    if gamma is not None and options.get("gamma", gamma) != gamma:
        raise RewardsmithError(f"gamma is {gamma}, but options has gamma={options['gamma']}. Give it once.")
    gamma = options.pop("gamma", gamma)
    if isinstance(report := variants, EnvReport):
        task = report.task_env if task is None else task
        gamma = report.gamma if gamma is None else gamma
        if tabular:
            options.setdefault("time_limit", report.time_limit)
        variants = audit_variants(report, "bootstrap" if learner in NEURAL else options.get("time_limit"))
    gamma = check_gamma(0.99 if gamma is None else gamma)
    steps = check_count(steps, "steps")
    evaluations = check_count(evaluations, "evaluations", minimum=0)
    episodes = check_count(episodes, "episodes")
    if max(evaluations, episodes) > MAX_SCORED:
        raise RewardsmithError(f"evaluations and episodes are each limited to {MAX_SCORED:,}. Use fewer.")
    jobs = joblib.cpu_count() if jobs == -1 else check_count(jobs, "jobs")
    threshold = None if threshold is None else check_range(threshold, "threshold", -math.inf)
    trainer = make_trainer(learner, gamma, options)
    task_variant = read_task(task)
    named = read_variants(variants, task_variant)
    seeds = _read_seeds(seeds, MAX_RUNS // len(named))

    needs = try_envs(named, task_variant, gamma if isinstance(learner, str) else None, tabular)
    given_steps = options.get("max_episode_steps") if evaluation_steps is None else evaluation_steps
    scoring = Scoring(task_variant, episodes, scored_steps(task_variant, given_steps), gamma if discounted else 1.0)
    specs = {}
    for name, variant in named.items():
        own_scoring = replace(scoring, action_wrappers=needs[name].action_wrappers)
        specs[name] = RunSpec(variant, trainer, steps, evaluations, own_scoring)
    label = learner if isinstance(learner, str) else getattr(learner, "__name__", type(learner).__name__)
    noted = {"learner": label, "options": repr(options), "steps": steps}
    stores = {} if output is None else open_stores(output, specs, needs, noted)
    saved = {(name, seed): run for name, store in stores.items() for seed in seeds if (run := store.load(seed))}

    in_workers = jobs > 1 or cluster is not None
    missing = [(name, seed) for seed in seeds for name in specs if (name, seed) not in saved]
    pickled = pickle_specs({name: specs[name] for name, _ in missing}, needs, in_workers)
    sources = loaded_sources() if in_workers else {}
    waiting = [RunJob(name, seed, pickled[name], sources, records=output is not None) for name, seed in missing]
    done, interrupted = _run_all(waiting, saved, jobs, cluster, stores)
    loaded_sources()  # notes each module that is imported by now, before the user can edit it
    runs, failures = _sort_out(done, specs, seeds)
    result = Comparison(
        runs=runs,
        failures=failures,
        learner=label,
        steps=steps,
        episodes=episodes,
        evaluation_steps=scoring.horizon,
        discount=scoring.discount,
        threshold=default_threshold(runs) if threshold is None else threshold,
        resumed=len(saved),
    )
    if interrupted:
        raise ComparisonInterrupted(result)
    return result


def _read_seeds(seeds: int | Iterable[int], most: int) -> list[int]:
    given = seeds if isinstance(seeds, Iterable) else range(check_count(seeds, "seeds"))
    read = [check_count(seed, "A seed", minimum=0) for seed in islice(given, most + 1)]
    if len(read) > most:
        raise RewardsmithError(f"A comparison is limited to {MAX_RUNS:,} runs. Use fewer seeds or variants.")
    if not read or len(set(read)) < len(read) or max(read) >= 2**32:
        raise RewardsmithError(f"seeds must be a count, or distinct numbers below 2**32, but it is {seeds!r:.80}.")
    return read


def _run_all(
    waiting: list[RunJob], saved: Outcomes, jobs: int, cluster: object, stores: Mapping[str, RunStore]
) -> tuple[Outcomes, bool]:
    """Return the outcome of every run, and whether Ctrl-C cut the rest short."""
    from rewardsmith.report.terminal import progress_bar

    done = dict(saved)
    with progress_bar() as show, closing(run_jobs(execute, waiting, jobs, cluster=cluster)) as results:
        show(f"0 of {len(waiting)} runs", 0)
        failed = 0
        try:
            for count, (index, outcome) in enumerate(results, start=1):
                name, seed = key = waiting[index].variant, waiting[index].seed
                if isinstance(outcome, tuple):
                    done[key] = outcome[0]
                    if stores:
                        stores[name].save(*outcome)
                else:
                    done[key] = Failure(name, seed, str(outcome)) if isinstance(outcome, WorkerDiedError) else outcome
                    failed += 1
                show(f"{count} of {len(waiting)} runs" + (f", {failed} failed" if failed else ""), count / len(waiting))
        except KeyboardInterrupt:
            if not any(isinstance(outcome, Run) for outcome in done.values()):
                raise
            cut = {(job.variant, job.seed): Failure(job.variant, job.seed, "Interrupted.") for job in waiting}
            return {**cut, **done}, True
    return done, False


def _sort_out(
    done: Outcomes, names: Collection[str], seeds: list[int]
) -> tuple[dict[str, tuple[Run, ...]], tuple[Failure, ...]]:
    """Return the finished runs and the failures in the order of the call, and tell the user of any failure."""
    runs = {name: tuple(run for seed in seeds if isinstance(run := done[name, seed], Run)) for name in names}
    failures = tuple(run for name in names for seed in seeds if isinstance(run := done[name, seed], Failure))
    if failures:
        first = f"The first was {failures[0].variant!r} with seed {failures[0].seed}: {failures[0].error}"
        if len(failures) == len(done):
            raise RewardsmithError(f"Every run failed. {first}")
        warnings.warn(f"{len(failures)} of {len(done)} runs failed and are left out. {first}", stacklevel=3)
    return runs, failures
