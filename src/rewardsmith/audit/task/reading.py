"""Plays episodes in the real env to gather every term and `info`, and tests what wrappers do with the reward."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from rewardsmith.audit.diagnose.logs import Relation, RewardReading, column_terms, log_of
from rewardsmith.audit.problem import SHAPED, TASK
from rewardsmith.audit.task.spec import AuditSpec, MultiRewardEnv
from rewardsmith.audit.task.terms import (
    USUAL_NEST,
    Table,
    TermReader,
    Total,
    as_number,
    fit_total,
    fit_weights,
    stray_terms,
    tabulated,
    true_terms,
)
from rewardsmith.audit.task.wrappers import RewardTap
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.types import Action, Obs
from rewardsmith.gymtools.episode import Policy, Trace, play, random_policy, replay, scripted
from rewardsmith.gymtools.observation_names import observation_names
from rewardsmith.gymtools.value_envs import OwnWrappers
from rewardsmith.gymtools.wrappers import keeps_reward, layers
from rewardsmith.shaping.single import ShapedEnv

_NUDGE = 1e6  # so large that no bonus could be mistaken for it
_STEPS_WITHOUT_EPISODES, _RANDOM_STEPS = 20, 50
_LONGEST_VECTOR = 4  # in `info`: a position or a quaternion
_BOOKKEEPING = ("task_reward", "episode", "TimeLimit.truncated", "action")


@dataclass
class Watched:
    """What the steps of an episode reported.

    Attributes:
        terms: Each step's terms, as logged.
        info: Each step's other numbers.
        keys: Every key of `info`.
        inner: The terms that were logged already where the task's reward is read.
    """

    trace: Trace = field(init=False)
    terms: list[dict[str, float]] = field(default_factory=list)
    info: list[dict[str, float]] = field(default_factory=list)
    keys: set[str] = field(default_factory=set)
    inner: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class SortedTerms:
    """The terms of some episodes, end to end.

    Attributes:
        added: Those that `rs.shape` pays.
        inner: Those that make up the task's reward, inside any wrappers.
        others: The rest.
        total: How the rest make up the reward, or else what it adds to the task's.
        stray: If they do not, those of them that are not paid as they are logged.
    """

    added: Table
    inner: Table
    others: Table
    inner_total: Total | None
    total: Total | None
    others_are_whole: bool
    stray: Sequence[str]

    @property
    def are_settled(self) -> bool:
        """Whether it is known what each of the env's terms is multiplied by."""
        parts = (self.inner, self.inner_total), (self.others, self.total)
        return all(total and total.knows(name) for table, total in parts for name in table)


def watch(runner: MultiRewardEnv, seed: int, policy: Policy, limit: int) -> Watched:
    """Play an episode, and keep what each step reported."""
    reader, seen = runner.spec.reader, Watched()
    for tap in _taps(runner):
        tap.look = lambda info: seen.inner.update(reader.numbers(info))

    def note() -> None:
        seen.keys.update(runner.info)
        seen.terms.append(reader.numbers(runner.info))
        seen.info.append(dict(_other_numbers(runner.info, reader)))

    has_stepped = False

    def act(obs: Obs) -> Action:
        nonlocal has_stepped
        if has_stepped:
            note()
        has_stepped = True
        return policy(obs)

    seen.trace = play(runner, seed, act, limit)
    if len(seen.terms) < len(seen.trace.actions):
        note()
    return seen


def sort_terms(spec: AuditSpec, episodes: Sequence[Watched]) -> SortedTerms:
    """Tell whose each term is, and how they add up."""
    table = tabulated([step for episode in episodes for step in episode.terms])
    rewards = np.array([step for episode in episodes for step in episode.trace.rewards])
    firsts = np.cumsum([0, *(len(episode.terms) for episode in episodes[:-1])]).tolist()
    tapped = set().union(*(episode.inner for episode in episodes)) - set(spec.bonus_names)
    inner = {name: row for name, row in table.items() if name in tapped}
    added = {name: row for name, row in table.items() if name in spec.reader.added and name not in inner}
    others = {name: row for name, row in table.items() if name not in added and name not in inner}
    whole = rewards[:, SHAPED] - sum(added.values())
    if spec.reader.is_guess:
        named = {name: others[name] for name in spec.task_terms if name in others}
        inner, others = true_terms(inner, rewards[:, TASK], firsts), true_terms(others, whole, firsts) | named
    known, task = spec.reader.total, rewards[:, TASK]  # good play may vary too little to show the weights again
    of_whole = (
        known.with_unpaid(others) if known.weighs(others, whole) else fit_total(others, whole) if others else None
    )
    total = of_whole or (fit_total(others, whole - task) if others else None)
    if not total or (total.clipped and total.subtracted and not of_whole):  # any prize fits that, as a clipped cost
        total = of_whole = fit_weights(others, whole)
    inner_total = None
    if inner:
        inner_total = known if known.weighs(inner, task) else fit_total(inner, task) or fit_weights(inner, task)
    stray = []
    if not total:
        paid = {name: spec.reader.factor(name) * row for name, row in others.items()}
        stray = stray_terms(paid, whole - task if inner else whole, firsts)
    return SortedTerms(added, inner, others, inner_total, total, of_whole is not None, stray)


def read_episodes(spec: AuditSpec, traces: Sequence[Trace], seed: int) -> RewardReading:
    """Play episodes again, to gather every term, however rare, and each number in `info`.

    With no episodes, it only tells how the reward stands to the task, from a few random steps after that seed.
    """
    spec, relation = _related(spec, traces[-1] if traces else None, seed)
    episodes, names = [], []
    for trace in traces:
        with closing(spec()) as runner:
            episodes.append(watch(runner, trace.seed, scripted(trace.actions), len(trace.actions)))
            names = observation_names(runner.env)
    if not traces or not all(seen.trace.pays_like(trace) for seen, trace in zip(episodes, traces, strict=True)):
        return RewardReading([log_of(trace, column_terms(trace, spec.terms), {}, names) for trace in traces], relation)
    logged = {name for seen in episodes for step in seen.terms for name in step}
    terms = sort_terms(spec, [*episodes, *([_watched_at_random(spec, seed)] if logged else [])])
    scales = dict.fromkeys(terms.added, 1.0)
    scales |= {name: (terms.inner_total or Total()).factor(name) for name in terms.inner}
    scales |= {name: (terms.total or spec.reader.total).factor(name) for name in terms.others}
    stray = frozenset(terms.stray) - set(spec.task_terms)
    table = {name: row for name, row in (terms.inner | terms.others | terms.added).items() if name in logged - stray}
    logs, first = [], 0
    for seen, trace in zip(episodes, traces, strict=True):
        paid = {name: scales[name] * row[first : first + len(trace.actions)] for name, row in table.items()}
        logs.append(log_of(trace, paid, tabulated(seen.info), names))
        first += len(trace.actions)
    total = terms.total if terms.others_are_whole else terms.inner_total if spec.naming == "bonus" else None
    if any(
        name in terms.stray or scales.get(name, 1.0) != spec.reader.factor(name)
        for name in spec.task_terms
        if name in table
    ):
        relation = Relation.APART  # the task counts those terms otherwise than the reward does
    return RewardReading(
        logs,
        relation,
        task_terms=frozenset({*terms.inner, *spec.task_terms}),
        scales=scales,
        total=str(total or _not_a_sum(terms.stray)),
        stray=stray,
        clipped=any(part.clipped for part in (total, terms.total) if part),
    )


def _watched_at_random(spec: AuditSpec, seed: int) -> Watched:
    """Good play varies so little that a wrong formula can fit its terms."""
    with closing(spec()) as runner:
        return watch(runner, seed, random_policy(runner.env.action_space, seed), _RANDOM_STEPS)


def _not_a_sum(stray: Sequence[str]) -> str:
    names = " or ".join(map(repr, stray))
    return names and f"not the sum of its terms: it does not pay {names} as logged"


def _related(spec: AuditSpec, episode: Trace | None, seed: int) -> tuple[AuditSpec, Relation]:
    """Return how the reward is made from the task's, and a spec with no twin if that is the env inside."""
    known = {"bonus": Relation.ADDS, "terms": Relation.INCLUDES, "success": Relation.APART, "score": Relation.APART}
    if spec.naming in known:
        return spec, known[spec.naming]
    with closing(spec()) as runner:
        changing = [layer for layer in [*layers(runner.env)][:-1] if not keeps_reward(layer)]
        changing = [layer for layer in changing if not type(layer).__module__.startswith("rewardsmith.audit")]
        if (spec.task and not changing) or any(isinstance(layer, OwnWrappers) for layer in changing):
            return spec, Relation.TWIN
        if not spec.task and all(isinstance(layer, ShapedEnv) for layer in changing):
            return spec, Relation.ADDS
        episode = episode or play(runner, seed, random_policy(runner.env.action_space, seed), _STEPS_WITHOUT_EPISODES)
    alone = replace(spec, naming="wrappers", task=None)
    try:
        if spec.task and not _nudged(alone, episode, 0.0).pays_like(episode):
            return spec, Relation.TWIN
    except RewardsmithError:  # the env inside pays no plain number, so it is not the twin
        return spec, Relation.TWIN
    try:
        shares = np.concatenate([_share_passed_on(alone, episode, nudge) for nudge in (_NUDGE, -_NUDGE)])
    except RewardsmithError:  # a wrapper that refuses such a reward reads it, and does more than add to it
        return alone, Relation.TRANSFORMS
    if np.allclose(shares, 1, atol=0.01):
        return alone, Relation.ADDS
    return alone, Relation.TRANSFORMS if shares.any() else Relation.REPLACES


def _share_passed_on(spec: AuditSpec, episode: Trace, nudge: float) -> np.ndarray:
    """Return how much of a change in the task's reward reaches the shaped one, at each step."""
    pairs = zip(_nudged(spec, episode, nudge).rewards, episode.rewards, strict=False)
    return np.array(
        [(after[SHAPED] - before[SHAPED]) / (after[TASK] - before[TASK] or nudge) for after, before in pairs]
    )


def _nudged(spec: AuditSpec, episode: Trace, nudge: float) -> Trace:
    with closing(spec()) as runner:
        for tap in _taps(runner):
            tap.nudge = nudge
        return replay(runner, episode.seed, episode.actions)


def _taps(runner: MultiRewardEnv) -> list[RewardTap]:
    return [layer for layer in layers(runner.env) if isinstance(layer, RewardTap)]


def _other_numbers(info: Mapping[str, object], reader: TermReader, within: str = "") -> Iterator[tuple[str, float]]:
    for key, value in info.items():
        name = f"{within}{key}"
        if name in (*_BOOKKEEPING, *reader.keys, "reward_terms", USUAL_NEST) or name.startswith(reader.prefixes):
            continue
        if (number := as_number(value)) is not None:
            yield name, number
        elif isinstance(value, Mapping):
            yield from _other_numbers(value, reader, f"{name}.")
        elif isinstance(value, np.ndarray | tuple | list):
            items = value.ravel() if isinstance(value, np.ndarray) else value
            for index, item in enumerate(items if len(items) <= _LONGEST_VECTOR and "mask" not in name else ()):
                if (number := as_number(item)) is not None:
                    yield f"{name}[{index}]", number
