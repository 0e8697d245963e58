"""Says what an agent did, by the terms and the named numbers that stand out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rewardsmith.audit.diagnose.logs import EpisodeLog
from rewardsmith.audit.problem import TASK
from rewardsmith.core.observations import flat_features, stack

_TERMS_SHOWN, _SIGNALS_SHOWN = 3, 3
_NOTABLE = 0.1  # of the largest term, or of a signal's range
_TREND = 0.7  # of its range, a signal must move from start to end to count as going somewhere
_STEADY = 0.2  # and this much of all its movement, or its ends differ by noise
_SAME_STORY = 0.95  # the correlation at which one signal says nothing that another has not
_FOLLOWS = 0.9  # the correlation at which a reward is said to follow a signal
_FEWEST_STEPS = 8  # to speak of a correlation


@dataclass(frozen=True)
class _Signal:
    name: str
    form: Literal["flag", "trend", "level"]
    interest: float


def activity(log: EpisodeLog, other: EpisodeLog | None = None) -> str:
    """Return what happens in an episode, as a phrase, which is empty if nothing stands out.

    Beside `other` it names what differs most, and the same things whichever of the two comes first.
    """
    logs = [log] if other is None else [log, other]
    paid = [f"{log.terms[name].sum():+z.3g} from {name!r}" for name in notable_terms(logs)[:_TERMS_SHOWN]]
    phrases = [f"earns {', '.join(paid)}"] if paid else []
    phrases += [_phrase(signal, log) for signal in _notable_signals(logs)[:_SIGNALS_SHOWN]]
    return "; ".join(phrases)


def notable_terms(logs: Sequence[EpisodeLog]) -> list[str]:
    """Return the terms that pay most in one episode, or differ most between two, in that order."""
    sizes = {name: _spread([log.terms[name].sum() for log in logs]) for name in logs[0].terms}
    least = _NOTABLE * max(sizes.values(), default=0.0)
    return sorted((name for name in sizes if sizes[name] > least), key=lambda name: -sizes[name])


def notable_signals(logs: Sequence[EpisodeLog]) -> list[str]:
    """Return the signals that change most in one episode, or differ most between two, in that order."""
    return [signal.name for signal in _notable_signals(logs)]


def what_it_follows(values: Sequence[np.ndarray], logs: Sequence[EpisodeLog], action_names: Mapping[int, str]) -> str:
    """Return a phrase on what some value of each step goes with in these episodes, or nothing."""
    joined = np.concatenate(values)
    actions = [action for log in logs for action in log.trace.actions]
    if not np.ptp(joined):
        return ""
    if isinstance(actions[0], int) and len(set(actions)) > 1 and (joined <= 0).any():
        pairs = (zip(log.trace.actions, row[:-1], strict=False) for log, row in zip(logs, values, strict=True))
        paying = {action for pair in pairs for action, value in pair if value > 0}  # the last step may pay for ending
        if len(paying) == 1:
            (action,) = paying
            return f"comes with the action {action_names.get(action, action)!r}"
    if len(joined) < _FEWEST_STEPS:
        return ""
    candidates = {}
    for name in sorted(_shared(logs), key=lambda name: name in logs[0].unnamed):
        rows = [log.signals[name] for log in logs]
        candidates[name] = np.concatenate(rows)
        if not np.allclose(np.diff(rows[0]), logs[0].rewards[1:, TASK]):  # the task's own score explains nothing
            candidates[f"each step's rise in {name}"] = np.concatenate([np.diff(row, prepend=row[0]) for row in rows])
    if np.asarray(actions[0]).dtype.kind == "f":
        candidates["the size of the action"] = np.square(flat_features(stack(actions))).sum(axis=1)
    goes_on = np.concatenate([np.arange(len(row)) < len(row) - 1 for row in values])  # a prize would swamp the rest
    fits = {name: round(_correlation(joined[goes_on], row[goes_on]), 2) for name, row in candidates.items()}
    best = max(fits, key=lambda name: abs(fits[name]), default=None)
    if best is None or abs(fits[best]) < _FOLLOWS:
        return ""
    return f"{'rises' if fits[best] > 0 else 'falls'} with {best} (correlation {fits[best]:.2f})"


def _shared(logs: Sequence[EpisodeLog]) -> list[str]:
    """Return the signals that every episode has. A bare state's number has no size, so it is left out."""
    return [name for name in logs[0].signals if name != "obs" and all(name in log.signals for log in logs)]


def _notable_signals(logs: Sequence[EpisodeLog]) -> list[_Signal]:
    signals = [_judged(name, [log.signals[name] for log in logs]) for name in _shared(logs)]
    signals = [signal for signal in signals if signal.interest > _NOTABLE]
    named = [signal for signal in signals if signal.name not in logs[0].unnamed]
    if not logs[0].terms and all(signal.form == "flag" for signal in named):  # that says little, so use the rest too
        named = signals
    chosen: dict[_Signal, np.ndarray] = {}
    for signal in sorted(named or signals, key=lambda signal: -round(signal.interest, 2)):
        values = np.concatenate([log.signals[signal.name] for log in logs])
        if all(abs(_correlation(values, other)) < _SAME_STORY for other in chosen.values()):
            chosen[signal] = values
        if len(chosen) > _SIGNALS_SHOWN:
            break
    return list(chosen)


def _judged(name: str, rows: Sequence[np.ndarray]) -> _Signal:
    joined = np.concatenate(rows)
    moves = np.concatenate([np.diff(row) for row in rows])
    extent = float(np.ptp(joined))
    is_clock = len(moves) > 2 and moves.any() and np.allclose(moves, moves[0], rtol=1e-3, atol=0)
    if not np.isfinite(extent) or not extent or is_clock:
        return _Signal(name, "level", 0.0)
    if np.isin(joined, (0, 1)).all():
        ever, share = (_spread([measure(row) for row in rows]) for measure in (np.max, np.mean))
        return _Signal(name, "flag", max(ever, share))
    widest = max(rows, key=np.ptp)
    if abs(widest[-1] - widest[0]) > max(_TREND * np.ptp(widest), _STEADY * np.abs(np.diff(widest)).sum()):
        return _Signal(name, "trend", _spread([row[-1] - row[0] for row in rows]) / extent)
    return _Signal(name, "level", min(1.0, _spread([row.mean() for row in rows]) / extent) / 2)


def _phrase(signal: _Signal, log: EpisodeLog) -> str:
    values = log.signals[signal.name]
    if signal.form == "flag":
        true = "1" if signal.name in log.unnamed else "true"  # it may be a count that never got further
        if not values[:-1].any():
            return f"{signal.name} is {f'{true} only on the last step' if values[-1] else f'never {true}'}"
        return f"{signal.name} is {true} on {int(values.sum()):,} of {len(values):,} steps"
    if not np.ptp(values):
        return f"{signal.name} stays at {values[0]:z.3g}"
    if signal.form == "trend":
        return f"{signal.name} ends at {values[-1]:z.3g}"
    return f"{signal.name} averages {values.mean():z.3g}"


def _spread(figures: Sequence[float]) -> float:
    """Return how far apart two figures are, or how large one is."""
    return float(abs(figures[0]) if len(figures) == 1 else np.ptp(figures))


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    varies = np.isfinite(second).all() and first.std() > 0 and second.std() > 0
    return float(np.corrcoef(first, second)[0, 1]) if varies else 0.0
