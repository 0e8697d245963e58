"""Works out the task from the ways that a user can name it."""

import difflib
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rewardsmith.audit.problem import SHAPED, TASK
from rewardsmith.audit.task.arguments import check_one_way, checked_names, checked_score, success_test, term_source
from rewardsmith.audit.task.expression import from_text
from rewardsmith.audit.task.masks import has_masks
from rewardsmith.audit.task.normalisers import settled_factors
from rewardsmith.audit.task.reading import Watched, sort_terms, watch
from rewardsmith.audit.task.schedules import find_schedules
from rewardsmith.audit.task.spec import AuditSpec
from rewardsmith.audit.task.terms import Terms, Total
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.gymtools.episode import random_policy
from rewardsmith.gymtools.info_keys import SUCCESS_KEYS
from rewardsmith.gymtools.runner import ForeignArraysError, OldInterfaceError, Runner
from rewardsmith.gymtools.sources import EnvFactory, EnvSource, env_factory
from rewardsmith.gymtools.wrappers import bare, keeps_reward, layers
from rewardsmith.shaping.single import ShapedEnv
from rewardsmith.terms.bonus import STEP_PARAMETERS
from rewardsmith.terms.shaper import spare_terms

_MISSPELT = 0.85  # how alike two names must be for one to count as a slip
_BRIEF_STEPS = 20
_EPISODES_FOR_WEIGHTS = 8  # at most, where terms are logged without them
_PROBE_STEPS = 1100  # past the usual longest time limit, since some envs report success only on the last step


@dataclass(frozen=True)
class ResolvedTask:
    """A spec, and how sure it is.

    Attributes:
        spec: The env and its task.
        description: The task reward, in words.
        doubt: The error to raise if the audit, too, sees no sign of this task, or no shaping.
        guessed: Whether nothing but hope speaks for this task, so that a long search is not worth while.
    """

    spec: AuditSpec
    description: str
    doubt: str | None = None
    guessed: bool = False

    @property
    def code(self) -> str:
        """A line of Python that makes the env with the task's reward."""
        test = self.spec.success
        if self.spec.naming in ("task", "bonus"):
            return "task_env = ...  # your env without the bonus"
        if self.spec.naming == "wrappers":
            return "task_env = rs.task_env(env)"
        if self.spec.naming == "score":
            return f"task_env = rs.task_env(env, score={self.spec.score!r})"
        if self.spec.naming == "terms":
            where = "" if self.spec.reader.is_guess else ", terms=..."
            return f"task_env = rs.task_env(env, task_terms={list(self.spec.task_terms)!r}{where})"
        if callable(test):
            return "task_env = rs.task_env(env, success=...)  # your success test"
        sometimes = f"lambda obs, info: {' or '.join(f'info.get({key!r})' for key in test)}"
        return f"task_env = rs.task_env(env, success={sometimes if self.doubt else repr(test[0])})"


@dataclass(frozen=True)
class _RandomPlay:
    """What random play showed.

    Attributes:
        spec: With the terms that each step is to report.
        may_shape: Whether a wrapper might change the reward.
    """

    spec: AuditSpec
    episodes: list[Watched]
    may_shape: bool

    @property
    def seen(self) -> Watched:
        return self.episodes[0]

    @property
    def differs(self) -> bool:
        return any(rewards[TASK] != rewards[SHAPED] for rewards in self.seen.trace.rewards)

    @property
    def term_names(self) -> list[str]:
        return list(dict.fromkeys(name for step in self.seen.terms for name in step))

    def lacks_key(self, key: str) -> str:
        return f"The env's info never had the key {key!r}. Its keys are: {_listed(sorted(map(str, self.seen.keys)))}."


def resolve_task(
    env: EnvSource,
    *,
    task: EnvSource | None = None,
    success: Any = None,
    score: str | None = None,
    task_terms: str | Sequence[str] | None = None,
    terms: Terms | None = None,
    bonus: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    task_kwargs: Mapping[str, Any] | None = None,
    seed: int = 0,
    soft: bool = False,
    masks: bool = True,
    needs_task: bool = True,
) -> ResolvedTask:
    """Return the task that the arguments name or, with none, the one that the env suggests.

    Without `needs_task`, none is looked for: it is the env's own reward.
    """
    given = check_one_way(task=task_kwargs or task, success=success, score=score, task_terms=task_terms)
    added = None if bonus is None else spare_terms(bonus_terms(bonus))
    reader, compute_terms = term_source(terms)
    spec = AuditSpec(env_factory(env, env_kwargs), "wrappers", bonus=added, reader=reader, compute_terms=compute_terms)
    if given == ["task"]:
        twin = env_factory(env if task is None else task, {**(env_kwargs or {}), **(task_kwargs or {})})
        spec = replace(spec, naming="task", task=twin)
    elif success is not None:
        spec = replace(spec, naming="success", success=success_test(success))
    elif score is not None:
        spec = replace(spec, naming="score", score=checked_score(score))
    elif task_terms is not None:
        spec = replace(spec, naming="terms", task_terms=checked_names(task_terms, "task_terms"))
    elif bonus is not None or not needs_task:
        spec = replace(spec, naming="bonus")
    try:
        return _resolved(_prepared(spec, seed, soft, masks), seed, soft, task_kwargs or {})
    except (OldInterfaceError, ForeignArraysError) as error:
        spec = replace(spec, env=_adapting(spec.env, error), task=spec.task and _adapting(spec.task, error))
        return _resolved(_prepared(spec, seed, soft, masks), seed, soft, task_kwargs or {})


def _resolved(spec: AuditSpec, seed: int, soft: bool, task_kwargs: Mapping[str, Any]) -> ResolvedTask:
    if spec.task:
        settings = ", ".join(f"{name}={value!r}" for name, value in task_kwargs.items())
        description = f"the reward of {spec.task.name}" + (f" with {settings}" if settings else "")
        return ResolvedTask(_probe(spec, seed).spec, description)
    if spec.naming == "bonus":
        return ResolvedTask(_probe(spec, seed).spec, "the env's reward" + (" without the bonus" if spec.bonus else ""))
    if spec.naming == "wrappers":
        return _suggested(spec, seed, soft)
    return {"success": _by_success, "score": _by_score, "terms": _by_terms}[spec.naming](spec, seed)


def _adapting(factory: EnvFactory, error: RewardsmithError) -> EnvFactory:
    if isinstance(error, ForeignArraysError):
        return replace(factory, foreign_arrays=True)
    return replace(factory, old_methods=True)


def _prepared(spec: AuditSpec, seed: int, soft: bool, masks: bool) -> AuditSpec:
    """Return the spec with the env's masks, and a constant for each of its normalisers and schedules."""
    spec.restore_globals()
    runner = Runner(spec.scheduled_env)
    masked = masks and not soft and has_masks(runner.env)  # no soft learner reads masks
    weights = find_schedules(runner.env).reached[0]
    added = [name for layer in layers(runner.env) if isinstance(layer, ShapedEnv) for name in layer.terms]
    spec = replace(spec, masked=masked, weights=weights, reader=replace(spec.reader, added=tuple(added)))
    return replace(spec, factors=settled_factors(runner, seed, scale_matters=soft))


def _suggested(spec: AuditSpec, seed: int, soft: bool) -> ResolvedTask:
    try:
        probe = _probe(spec, seed, to_the_end=True)
    except RewardsmithError:
        if not (depth := _layers_paying_vectors(spec, seed)):
            raise
        probe = _probe(replace(spec, depth=depth), seed, to_the_end=True)
    flags = tuple(key for key in SUCCESS_KEYS if key in probe.seen.keys)
    terms = f" ({_listed(probe.term_names)})" if probe.term_names else ""
    how = (
        f"Nothing says what the task of {spec.env.name} is: no wrapper changes its reward, and its info has no "
        '"is_success" or "success". Name the task with task= (--task), an env that pays the true reward; success= '
        f"(--success), an info key or a test (obs, info); task_terms= (--task-term), some of its own terms{terms}; or "
        "score= (--score), a running total in info. Or audit a plain env with bonus= (--bonus). To see what the "
        "reward asks for with no task named, use rs.preview (rewardsmith preview)."
    )
    if probe.differs or (not flags and (probe.may_shape or soft)):
        source = "layer that pays one number" if probe.spec.depth else "env, inside its wrappers"
        is_sure = probe.differs or soft or spec.factors
        return ResolvedTask(probe.spec, f"the reward of the innermost {source}", None if is_sure else how)
    by_flag = replace(probe.spec, naming="success", success=flags[:1] or SUCCESS_KEYS)
    for episode in probe.episodes:
        episode.inner.clear()  # the env's own terms are no part of this task
    by_flag = _with_columns(by_flag, probe.episodes)
    return ResolvedTask(by_flag, _first_success(by_flag.success), None if flags else how, guessed=not flags)


def _layers_paying_vectors(spec: AuditSpec, seed: int) -> int:
    """Return how many of the innermost layers pay several objectives, before a wrapper weighs them into one."""
    with closing(bare(spec.env())) as env, suppress(Exception):  # any other fault has its own error already
        for depth, layer in enumerate([*layers(env)][::-1]):
            layer.reset(seed=seed)
            if np.asarray(layer.step(random_policy(layer.action_space, seed)(None))[1]).size == 1:
                return depth
    return 0


def _by_success(spec: AuditSpec, seed: int) -> ResolvedTask:
    test = spec.success
    probe = _probe(spec, seed, to_the_end=not callable(test))
    if callable(test) or test[0] in probe.seen.keys:
        return ResolvedTask(probe.spec, _first_success(test))
    doubt = f"{probe.lacks_key(test[0])} Pass one of them, or a test (obs, info), as success= (--success)."
    return ResolvedTask(probe.spec, _first_success(test), doubt)


def _by_score(spec: AuditSpec, seed: int) -> ResolvedTask:
    probe = _probe(spec, seed)
    if spec.score not in probe.seen.keys:
        probe = _probe(spec, seed, to_the_end=True)
    description = f"the rise of info[{spec.score!r}]"
    if spec.score in probe.seen.keys:
        return ResolvedTask(probe.spec, description)
    doubt = f"{probe.lacks_key(spec.score)} Pass one of them as score= (--score)."
    if difflib.get_close_matches(spec.score, list(map(str, probe.seen.keys)), cutoff=_MISSPELT):
        raise RewardsmithError(doubt)
    return ResolvedTask(probe.spec, description, doubt)


def _by_terms(spec: AuditSpec, seed: int) -> ResolvedTask:
    """A term that random play does not show may be a rare one, unless it looks like a slip for one that it does."""
    probe = _probe(spec, seed, to_the_end=True)
    known = probe.term_names
    total = probe.spec.reader.total
    signed = (f"{'-' if name in total.subtracted else '+'} {name!r}" for name in spec.task_terms)
    names = " ".join(signed).removeprefix("+ ")
    description = f"the term{'s' if len(spec.task_terms) > 1 else ''} {names}"
    if total.weights:
        description += ", weighted as in the reward"
    elif total.scale != 1:
        description += f", times {total.scale:.4g} as in the reward"
    doubt = None
    for name in (name for name in spec.task_terms if name not in known):
        doubt = (
            f"The env never logged a term {name!r}. Its terms are: {_listed(known)}. Pass some of them as task_terms= "
            "(--task-term), or say where they are with terms= (--terms)."
        )
        if nest := next((key for step in probe.seen.info for key in step if key.endswith(f".{name}")), None):
            raise RewardsmithError(f"{doubt} Its info has {nest}, so try terms={nest.partition('.')[0]!r}.")
        if name in probe.seen.keys or difflib.get_close_matches(name, known, cutoff=_MISSPELT):
            raise RewardsmithError(doubt)
        description += f"; random play never logged {name!r}"
    return ResolvedTask(probe.spec, description, doubt)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names) or "none"


def _first_success(test: Any) -> str:
    if callable(test):
        return "1 the first time that the success test holds"
    return f"1 the first time that {' or '.join(f'info[{key!r}]' for key in test)} is true"


def _probe(spec: AuditSpec, seed: int, to_the_end: bool = False) -> _RandomPlay:
    with closing(spec()) as runner:
        policy = random_policy(runner.env.action_space, seed)
        episodes = [seen := watch(runner, seed, policy, _PROBE_STEPS if to_the_end else _BRIEF_STEPS)]
        while len(episodes) < _EPISODES_FOR_WEIGHTS and not sort_terms(spec, episodes).are_settled:
            episodes.append(watch(runner, seed + len(episodes), policy, _BRIEF_STEPS))
    wrappers = [*layers(bare(runner.env))][:-1]
    own = [layer for layer in wrappers[::-1] if not type(layer).__module__.startswith("rewardsmith.audit")]
    probe = _RandomPlay(
        _with_columns(spec, episodes), episodes, any(not keeps_reward(layer) for layer in own[spec.depth :])
    )
    places = (*spec.reader.prefixes, *spec.reader.keys)
    if not (spec.reader.is_guess or spec.compute_terms or set(probe.term_names) - set(spec.reader.added)):
        if not to_the_end:
            return _probe(spec, seed, to_the_end=True)
        raise RewardsmithError(
            f"terms= (--terms) found no number in info under {_listed(places)}. Its keys are: "
            f"{_listed(sorted(map(str, seen.keys)))}."
        )
    return probe


def _with_columns(spec: AuditSpec, episodes: Sequence[Watched]) -> AuditSpec:
    """Have each step report the terms that are seen to be paid.

    Any other might follow a count that the reward does not, and so stand in the way of a proof. The report still has
    them, from the episodes that it shows.
    """
    terms = sort_terms(spec, episodes)
    total = terms.total if any(rewards[SHAPED] for seen in episodes for rewards in seen.trace.rewards) else None
    own = filter(total.knows, terms.others) if total else ()
    names = [name for name in (*own, *terms.added) if name not in spec.task_terms]
    if not terms.others and terms.inner_total and terms.inner_total.weights:
        total = terms.inner_total
    reader = replace(spec.reader, total=replace(total or Total(), clipped=False))
    return replace(spec, terms=tuple(names), reader=reader)


def bonus_terms(bonus: Any) -> Any:
    if isinstance(bonus, str):
        return from_text(bonus, ("obs", "action", "next_obs"), STEP_PARAMETERS)
    if isinstance(bonus, Mapping):
        return {name: bonus_terms(part) for name, part in bonus.items()}
    return [bonus_terms(part) for part in bonus] if isinstance(bonus, list | tuple) else bonus
