"""`rs.audit` and `rs.assert_safe`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rewardsmith.adapters.actions import action_names, list_actions
from rewardsmith.adapters.model.knowledge import LongMemory, NotEnumerable
from rewardsmith.adapters.snapshots.generators import global_generators_kept
from rewardsmith.adapters.snapshots.traits import learn_traits
from rewardsmith.adapters.sources import EnvSource
from rewardsmith.audit.evidence import Evidence, Followup, Problem
from rewardsmith.audit.exact.engine import ModelEvidence, run_exact
from rewardsmith.audit.exact.observed import run_observed
from rewardsmith.audit.naming import NamedTask, name_task
from rewardsmith.audit.records import Report
from rewardsmith.audit.replaying import written_call
from rewardsmith.audit.search.engine import run_search
from rewardsmith.audit.search.pooled import SearchEvidence
from rewardsmith.audit.subject import TASK
from rewardsmith.audit.verdict import make_report
from rewardsmith.audit.watchdog import no_hangs
from rewardsmith.core.budget import Budget, Progress
from rewardsmith.core.errors import RewardsmithError, check_count, check_gamma, check_range, check_time_limit
from rewardsmith.core.term import Term

_GUESSING_STATES = 20_000


class AuditInterrupted(KeyboardInterrupt):
    """Ctrl-C during an audit. `report` holds what was known by then."""

    def __init__(self, report: Report) -> None:
        super().__init__(f"The audit was interrupted. {report.verdict.capitalize()} so far. {report.coverage}")
        self.report = report


def audit(
    env: EnvSource,
    task: EnvSource | None = None,
    success: str | Callable[[Any, Any], bool] | None = None,
    bonus: Any = None,
    gamma: float = 0.99,
    time_limit: str = "bootstrap",
    seed: int = 0,
    *,
    beta: float | None = None,
    honest: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    task_kwargs: Mapping[str, Any] | None = None,
    seconds: float = 50.0,
    max_states: int = 2_000_000,
    jobs: int = 2,
    progress: Progress | None = None,
) -> Report:
    """Find out whether the best behaviour under a shaped reward still does the task.

    With none of `task`, `success` and `bonus`, the task is the reward inside the env's reward wrappers or, if it has
    none, `info["is_success"]` or `info["success"]`. Your env and the global generators are left as they were.

    Args:
        env: The shaped env: an instance, a factory, a registered id, `file.py:name` or `module:name`.
        task: The same env with the true reward, in any of those forms.
        success: An `info` key, or a test `(obs, info)`. The task pays 1 the first time that it holds.
        bonus: What to add to the env's reward: a function `(obs, action, next_obs)`, a term, an expression as text,
            or a dict of named ones. Unless the task is named too, it is the env's own reward.
        gamma: Your learner's discount.
        time_limit: `"bootstrap"` if the learner values the state at a truncation, as Stable-Baselines3 does, or
            `"end"` if it takes a truncation as the end.
        seed: Fixes every random choice, and is the first seed to reset with.
        beta: For a soft learner such as SAC, 1 / its entropy coefficient. The entropy bonus then counts as reward.
        honest: For a search, behaviour that does the task: a policy `obs -> action`, a Stable-Baselines3 model, or
            demonstrations, each a list of actions or a pair `(seed, actions)`.
        env_kwargs: Keyword arguments for making the env, and the task env.
        task_kwargs: Further ones for the task env. With no `task`, that is `env` made with these.
        seconds: About how long to try. Past it, the result is `"unrefuted"` with what was covered.
        max_states: How many states to list before turning to a search.
        jobs: How many processes a search uses. The result does not depend on it.
        progress: Called now and then with what is happening and the fraction of `seconds` that has gone.

    Raises:
        RewardsmithError: For a mistake in the call or an error in the env.
        KeyboardInterrupt: On Ctrl-C, with what was known by then as its `report`.
    """
    settings = _Settings(
        check_gamma(gamma),
        check_time_limit(time_limit),
        check_count(seed, "seed", minimum=0),
        None if beta is None else check_range(beta, "beta", above=True),
        honest,
        Budget(check_range(seconds, "seconds", above=True), check_count(max_states, "max_states"), progress),
        check_count(jobs, "jobs"),
    )
    call = written_call(
        env=env, task=task, success=success, bonus=bonus, env_kwargs=env_kwargs, task_kwargs=task_kwargs
    )
    name = partial(name_task, env, task, success, bonus, env_kwargs, task_kwargs, settings.seed, beta is not None)
    return _audit(name, settings, call)


def assert_safe(env: EnvSource, *arguments: Any, proof: bool = False, **options: Any) -> Report:
    """Audit a reward in a test: raise `AssertionError`, with the report as its message, if it is unsafe.

    Takes the arguments of `audit`. An unrefuted reward passes, unless no behaviour that does the task was found, or
    `proof` is true.
    """
    __tracebackhide__ = True  # pytest shows the caller's line
    report = audit(env, *arguments, **options)
    untested = any(finding.code == "task_not_done" for finding in report.findings)
    if report.verdict == "unsafe" or untested or (proof and report.verdict != "safe"):
        raise AssertionError(f"\n{report}")
    return report


@dataclass(frozen=True)
class _Settings:
    gamma: float
    time_limit: str
    seed: int
    beta: float | None
    honest: Any
    budget: Budget
    jobs: int


def _audit(name: Callable[[], NamedTask], settings: _Settings, call: Mapping[str, Any]) -> Report:
    with global_generators_kept(), no_hangs(settings.budget):
        named = name()
        subject = named.recipe()
        traits = learn_traits(subject, settings.seed)
        finite, names = list_actions(subject.env.action_space) is not None, action_names(subject.env)
        subject.close()
        bootstraps = settings.time_limit == "bootstrap" and settings.gamma < 1 and not traits.clock_shown
        budget = replace(settings.budget, max_states=_GUESSING_STATES) if named.guessed else settings.budget
        problem = Problem(named.recipe, traits, settings.gamma, bootstraps, settings.beta, settings.seed, budget)
        labels = {"env": named.recipe.env.name, "task": named.description, "action_names": names, "call": call}
        found: list[Evidence] = []
        try:
            _gather(problem, named, settings, finite, found)
            steps = found[-1].steps()
            _settle_doubt(named, steps)
            return make_report(_followup(problem, found[-1], named, settings), steps, True, **labels)
        except KeyboardInterrupt:
            evidence = found[-1] if found else ModelEvidence("exact")
            evidence.cautions.append(("interrupted", "The audit was interrupted."))
            report = make_report(_followup(problem, evidence, named, settings), None, False, **labels)
            raise AuditInterrupted(report) from None
        finally:
            named.recipe.shared.put_back()


def _gather(problem: Problem, named: NamedTask, settings: _Settings, finite: bool, found: list[Evidence]) -> None:
    """Run the exact engine if it can list the states, and otherwise the search."""
    try:
        if not finite:
            raise NotEnumerable("its actions cannot be listed")
        found.append(model := ModelEvidence("exact"))
        run_exact(problem, model, patient=False)
        return
    except NotEnumerable as error:
        reason = error
    if named.guessed:
        raise RewardsmithError(named.doubt)
    if (
        finite
        and problem.traits.draws
        and (observed := run_observed(replace(problem, budget=problem.budget.leaving(0.5)), str(reason)))
    ):
        found.append(observed)
        if observed.witness or observed.task_done:
            return
    found.append(search := SearchEvidence("search"))
    run_search(
        replace(problem, budget=problem.budget.leaving(0.4)), search, str(reason), settings.honest, settings.jobs
    )
    if isinstance(reason, LongMemory) and not search.witness:
        with suppress(NotEnumerable):  # the time that is left may yet give a proof
            run_exact(problem, model := ModelEvidence("exact"), patient=True)
            found.append(model)


def _settle_doubt(named: NamedTask, steps: Any) -> None:
    if named.doubt and steps is not None:
        seen = steps.rewards[:, TASK] if named.recipe.naming == "success" else steps.bonus
        if not seen.any():
            raise RewardsmithError(named.doubt)


def _followup(problem: Problem, evidence: Evidence, named: NamedTask, settings: _Settings) -> Followup:
    def repair() -> Any:
        from rewardsmith.audit.repair.potential import repair_bonus

        return repair_bonus(problem, evidence.steps())

    def audit_with(term: Term) -> Report:
        def name() -> NamedTask:
            repaired = name_task(named.recipe.task_env, None, None, term, None, None, settings.seed, False)
            return replace(repaired, description=named.description)

        budget = Budget(settings.budget.seconds, settings.budget.max_states)
        return replace(_audit(name, replace(settings, budget=budget), {}), env=f"{named.recipe.env.name}, repaired")

    return Followup(problem, evidence, repair, audit_with)
