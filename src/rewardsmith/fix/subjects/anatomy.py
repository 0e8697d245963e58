"""Works out, from some episodes, which signals make up a reward and which others a step shows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rewardsmith.audit.diagnose.blame import REST
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.observations import columns, flat_features, leaves, take
from rewardsmith.core.types import Obs
from rewardsmith.fix.ledger import Anatomy, LoggedEpisode
from rewardsmith.fix.paying.reward import EditedReward
from rewardsmith.fix.paying.signals import ManySteps, StepSignal, UserCode, numbers_by_path, spelled_path, unused_name
from rewardsmith.gymtools.info_keys import SUCCESS_KEYS
from rewardsmith.gymtools.thumbnails import has_thumbnails

TASK, SUCCESS, END, ONE = "(the task)", "(success)", "(the end)", "(each step)"
_PRECISION = 1e-5  # relative to a step's terms, since many envs add up in float32
_MOST_NUMBERS = 64  # of an observation or an action, for a missing cost to be made of them


def anatomy_of(
    episodes: Sequence[LoggedEpisode],
    blank: EditedReward,
    logged: Mapping[str, StepSignal],
    *,
    task_terms: Sequence[str] = (),
    success: StepSignal | None = None,
    inner: StepSignal | None = None,
    has_bonus: bool = False,
    code: UserCode | None = None,
) -> Anatomy:
    """Return the anatomy of a reward.

    Args:
        episodes: Its episodes.
        blank: The reward with no edits.
        logged: The terms that the env logs. What they leave of the reward becomes one more.
        task_terms: Those that the user named as the task.
        success: What marks success, if the task is that.
        inner: What gives the task's reward, if a step can.
        has_bonus: Whether the reward is the task's plus something.
        code: Reads the signals that need the user's functions, from these episodes.
    """
    if taken := sorted({TASK, SUCCESS, END, ONE, REST} & set(logged)):
        raise RewardsmithError(f"A fix uses the name {taken[0]!r} itself. Log that term under another name.")
    code = code or UserCode()
    sources = [ManySteps(episode.steps, code) for episode in episodes]
    reward = np.concatenate([episode.steps.reward for episode in episodes])
    task = np.concatenate([episode.task for episode in episodes])

    def values(signal: StepSignal) -> np.ndarray:
        return signal.scale * np.concatenate([source.logged(signal) for source in sources])

    def is_nothing(amounts: np.ndarray) -> bool:
        return bool((np.abs(amounts) <= _PRECISION * sizes).all())

    paid = {name: values(signal) for name, signal in logged.items()}
    sizes = sum(map(np.abs, paid.values()), np.abs(reward))
    signals, terms = dict(logged), list(logged)
    own = next((name for name in terms if task.any() and is_nothing(paid[name] - task)), None)
    rest = reward - sum(paid.values())
    has_rest = not (blank.clipped or is_nothing(rest))
    if has_rest and task.any() and is_nothing(rest - task):
        signals[own := TASK] = StepSignal("rest", less=tuple(logged))
        terms.append(TASK)
    else:
        if inner and not own:
            signals[own := TASK] = inner
            terms += [TASK] if has_bonus and has_rest else []
        if has_rest:
            name = REST if logged else "bonus" if terms else "reward"
            signals[name] = StepSignal("rest", less=tuple(terms))
            terms.append(name)
    shown = _apart(_in_info(episodes, {signal.path for signal in signals.values()}), signals)
    flags = {SUCCESS: success} if success else {name: item for name, item in shown.items() if _is_flag(item)}
    others = shown | _apart(_in_steps(episodes[0]), signals) | {ONE: StepSignal("one"), END: StepSignal("ending")}
    return Anatomy(
        signals=signals | others | flags,
        terms=terms,
        task_terms=frozenset({*task_terms, *([own] if own in terms else [])}),
        task=own,
        flags=[*flags, *([own] if own else []), END],
        hints=list(others),
        blank=replace(blank, observation_keys=tuple(_keys(take(episodes[0].steps.next_obs, 0)))),
        code=code,
    )


def _apart(hints: Mapping[str, StepSignal], terms: Mapping[str, StepSignal]) -> dict[str, StepSignal]:
    """Return signals under names that no term has, since a term may be called `action` too."""
    return {unused_name(name, terms): signal for name, signal in hints.items()}


def _is_flag(signal: StepSignal) -> bool:
    return len(signal.path) == 1 and signal.path[0] in SUCCESS_KEYS


def _in_info(episodes: Sequence[LoggedEpisode], taken: set[tuple[str, ...]]) -> dict[str, StepSignal]:
    """Return the env's own numbers in `info`. Ours, and the totals that a recorder adds, are no part of the env."""
    paths = {path: None for episode in episodes for info in episode.steps.infos for path, _ in numbers_by_path(info)}
    return {
        spelled_path(path): StepSignal("info", path)
        for path in paths
        if path not in taken and not path[0].startswith(("rewardsmith", "task_reward", "episode", "TimeLimit"))
    }


def _in_steps(episode: LoggedEpisode) -> dict[str, StepSignal]:
    signals: dict[str, StepSignal] = {}
    for source, batch in (("obs", episode.steps.next_obs), ("action", episode.steps.action)):
        is_plain = isinstance(batch, np.ndarray) or (source == "obs" and not has_thumbnails(batch))
        if is_plain and flat_features(take(batch, slice(1))).shape[1] <= _MOST_NUMBERS:
            names = [name for name, column in columns(batch, source) if column.dtype.kind in "biuf"]
            signals |= {name: StepSignal(source, index=index) for index, name in enumerate(names)}  # type: ignore[arg-type]
    return signals


def _keys(obs: Obs, within: tuple[str | int, ...] = ()) -> list[tuple[tuple[str | int, ...], bool]]:
    """Return the keys of each array, in the order of `leaves`, and whether it is text."""
    if isinstance(obs, dict | tuple):
        keys = sorted(obs) if isinstance(obs, dict) else range(len(obs))
        return [found for key in keys for found in _keys(obs[key], (*within, key))]
    return [(within, isinstance(leaf, str)) for _, leaf in leaves(obs)]
