"""Reads the user's own reward terms from `info`, and checks how they make up the reward."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from rewardsmith.core.errors import RewardsmithError, checked_reward
from rewardsmith.core.types import Info, Obs

Terms = str | Sequence[str] | Callable[..., Mapping[str, float]]  # a prefix, keys, or a function of `info`
Table = dict[str, np.ndarray]  # a value for each step, by name

USUAL_PREFIXES = ("reward_", "reward/", "rew_")  # `reward_terms` and `reward_components` begin with one too
USUAL_NEST = "rewards"  # a dict of terms. As a prefix, it would take other keys too
COMPUTED_KEY = "rewardsmith_terms"  # where the results of a `terms=` function are put
_PRECISION = 1e-5  # relative to the largest reward, since many envs add up in float32
_AS_LOGGED = 0.25  # how far a term's fitted weight may be from 1, since what is not logged blurs the fit
_TAKEN_BACK = 0.5  # of a term
_STEPS_TO_FIT = 3  # any factor fits one step, and may fit two by chance


@dataclass(frozen=True)
class Total:
    """How terms make up a reward: their sum times `scale`, perhaps with some `subtracted`, or clipped at zero.

    Terms that are logged before they are weighted have `weights`, and the reward may then add an `offset`.
    """

    scale: float = 1.0
    clipped: bool = False
    subtracted: tuple[str, ...] = ()
    weights: tuple[tuple[str, float], ...] = ()
    offset: float = 0.0

    def factor(self, name: str) -> float:
        """Return what a term is multiplied by, after it is logged."""
        if self.weights:
            return dict(self.weights).get(name, 1.0)
        return -self.scale if name in self.subtracted else self.scale

    def knows(self, name: str) -> bool:
        """Return whether the term's factor is known. A term that was never paid shows no weight."""
        return not self.weights or name in dict(self.weights)

    def weighs(self, terms: Table, reward: np.ndarray) -> bool:
        """Return whether it has weights, and they give this reward."""
        paid = sum((weight * terms.get(name, 0.0) for name, weight in self.weights), np.full(len(reward), self.offset))
        return bool(self.weights and terms) and _same(np.maximum(paid, 0) if self.clipped else np.asarray(paid), reward)

    def with_unpaid(self, terms: Table) -> "Total":
        """Return it with a weight of 0 for each further term that was logged, given that it `weighs` them all."""
        unpaid = [(name, 0.0) for name, row in terms.items() if row.any() and not self.knows(name)]
        return replace(self, weights=(*self.weights, *unpaid))

    def __str__(self) -> str:
        clip = ", clipped at zero" if self.clipped else ""
        if self.weights:
            parts = [f"{weight:.4g} × {name!r}" for name, weight in self.weights]
            return " + ".join(parts + [f"{self.offset:.4g}"] * bool(self.offset)).replace("+ -", "- ") + clip
        factor = "" if self.scale == 1 else f" times {self.scale:.4g}"
        costs = f", with {' and '.join(map(repr, self.subtracted))} subtracted" if self.subtracted else ""
        return f"the sum of its terms{factor}{costs}{clip}"


_PLAIN_SUM = Total()


@dataclass(frozen=True)
class TermReader:
    """Where the terms are in `info`.

    Attributes:
        prefixes: A key that begins with one is a term, or holds a dict of terms.
        keys: Further keys that are terms.
        added: The terms that `rs.shape` pays, which are in `info["reward_terms"]`.
        total: How the others are taken to make up the reward.
        is_guess: Whether the user did not say, so that a key may turn out to be no term.
    """

    prefixes: tuple[str, ...] = USUAL_PREFIXES
    keys: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    total: Total = _PLAIN_SUM
    is_guess: bool = True

    def factor(self, name: str) -> float:
        """Return what a term is multiplied by, after it is logged."""
        return 1.0 if name in self.added else self.total.factor(name)

    def logged(self, info: Info) -> dict[str, object]:
        """Return whatever `info` holds in those places. This runs at every step of a search."""
        found: dict[str, object] = {}
        prefixes = self.prefixes
        for key, value in info.items():
            if type(key) is str and key.startswith(prefixes):
                if isinstance(value, dict):
                    found.update(value)
                    continue
                for prefix in prefixes:
                    if key.startswith(prefix):
                        found[key[len(prefix) :].lstrip("_/") or key] = value
                        break
        if self.is_guess and isinstance(nest := info.get(USUAL_NEST), dict):
            found.update(nest)
        for key in self.keys:
            if key in info:
                found[key] = info[key]
        if self.added and not self.is_guess:
            paid = info.get("reward_terms", {})
            found.update({name: paid[name] for name in self.added if name in paid})
        return found

    def paid(self, info: Info, names: Sequence[str]) -> list[float]:
        """Return what these terms add to a step's reward. One that is not logged adds nothing."""
        logged = self.logged(info)
        try:
            values = [float(logged.get(name, 0.0)) for name in names]  # type: ignore[arg-type]
        except (TypeError, ValueError):
            values = [math.nan]
        if not math.isfinite(sum(values)):  # the slower way takes arrays of one number, and names a faulty term
            values = [checked_reward(logged.get(name, 0.0), f"term {name!r}") for name in names]
        if self.total == _PLAIN_SUM:
            return values
        return [self.factor(name) * value for name, value in zip(names, values, strict=True)]

    def numbers(self, info: Info) -> dict[str, float]:
        """Return every term of a step, as it is logged."""
        values = {str(name): as_number(value) for name, value in self.logged(info).items()}
        return {name: value for name, value in values.items() if value is not None}


def computed_terms(function: Callable[..., Mapping[str, float]], takes_obs: bool, obs: Obs, info: Info) -> Info:
    """Return what a `terms=` function makes of a step, as an entry for `info`."""
    terms = function(obs, info) if takes_obs else function(info)
    if not isinstance(terms, Mapping):
        raise RewardsmithError(f"The terms= function returned {terms!r:.60}. Return a dict of numbers by name.")
    return {COMPUTED_KEY: dict(terms)}


def as_number(value: object) -> float | None:
    """Return the one finite number that a value holds, if it does."""
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return float(value) if isinstance(value, Real) and math.isfinite(value) else None


def tabulated(steps: Sequence[Mapping[str, float]]) -> Table:
    """Return each name's value at each step, with 0 where it was not logged."""
    names = dict.fromkeys(name for step in steps for name in step)
    return {name: np.array([step.get(name, 0.0) for step in steps]) for name in names}


def fit_total(terms: Table, reward: np.ndarray) -> Total | None:
    """Return how the terms make up the reward at every step, if they do."""
    if plain := _fit_sum(sum(terms.values(), np.zeros(len(reward))), reward):
        return plain
    for costs in _likely_costs(terms, reward):
        signed = _fit_sum(np.sum([-row if name in costs else row for name, row in terms.items()], axis=0), reward)
        if signed and (signed.scale == 1 or np.ptp(reward)):  # some sign and factor fit any constant
            return replace(signed, subtracted=costs)
    return None


def fit_weights(terms: Table, reward: np.ndarray) -> Total | None:
    """Return the weight of each term, if they are logged before it and only one set of weights gives the reward."""
    if total := _fit_unclipped(terms, reward):
        return total
    total = _fit_unclipped({name: row[reward > 0] for name, row in terms.items()}, reward[reward > 0])
    clipped = replace(total, clipped=True) if total and not total.offset else None
    return clipped if clipped and clipped.weighs(terms, reward) else None


def _fit_unclipped(terms: Table, reward: np.ndarray) -> Total | None:
    seen = {name: row for name, row in terms.items() if row.any()}
    if not seen:
        return None
    with_offset = all(np.ptp(row) for row in seen.values())
    design = np.column_stack([*seen.values(), *[np.ones(len(reward))] * with_offset])
    sizes, unknowns = np.linalg.norm(design, axis=0), design.shape[1]
    solution, _, rank, _ = np.linalg.lstsq(design / sizes, reward, rcond=_PRECISION)
    fitted = np.where(np.abs(solution) > _PRECISION * np.linalg.norm(reward), solution / sizes, 0.0)
    if rank < unknowns or len(np.unique(design, axis=0)) <= unknowns or not _same(design @ fitted, reward):
        return None
    rounded = [float(f"{value:.7g}") for value in fitted]
    weights = tuple(zip(seen, rounded, strict=False))
    # Any weight fits a term that one kind of step pays, so only the others can show that terms are logged unweighted.
    tested = [weight for name, weight in weights if len(np.unique(design[seen[name] != 0], axis=0)) > 1]
    if all(weight == 0 or math.isclose(weight, 1, rel_tol=100 * _PRECISION) for weight in tested):
        return None  # those that are paid are paid as logged
    return Total(weights=weights, offset=rounded[-1] * with_offset)


def paid_as_logged(terms: Table, reward: np.ndarray, terminated: np.ndarray) -> list[str]:
    """Of terms that leave some of the reward over, return those that the remainder does not undo or multiply."""
    left, going_on = reward - sum(terms.values()), ~terminated
    usual = {name: row[going_on] for name, row in terms.items() if row[going_on].any()}
    final = {name: row[terminated] for name, row in terms.items() if name not in usual}
    # An unlogged prize would swamp the other steps, so the endings are fitted apart.
    errors = _weights(usual, left[going_on], with_constant=True) | _weights(final, left[terminated])
    return [name for name in terms if abs(errors[name]) <= _AS_LOGGED]


def stray_terms(terms: Table, reward: np.ndarray, firsts: Sequence[int]) -> list[str]:
    """Of terms that do not add up to the reward, return those that the remainder mostly takes back.

    Such are the factors of a product, running totals, and a prize that a clip cuts down.
    """
    is_last = np.isin(np.arange(1, len(reward) + 1), [*firsts[1:], len(reward)])
    doubtful = set(terms) - set(paid_as_logged(terms, reward, is_last)) if terms else set()
    left, stray = reward - sum(terms.values()), []
    for name in sorted(doubtful, key=lambda name: (-np.linalg.norm(terms[name]), name)):
        if np.abs(left + terms[name]).sum() < np.abs(left).sum() - _TAKEN_BACK * np.abs(terms[name]).sum():
            left = left + terms[name]
            stray.append(name)
    return stray


def _likely_costs(terms: Table, reward: np.ndarray) -> Iterator[tuple[str, ...]]:
    """Yield sets of terms that may be subtracted: those that a linear fit says, and then with one more or fewer."""
    paying = reward != 0  # any other step may have been clipped
    if len(reward) < _STEPS_TO_FIT or not paying.any():
        return
    weights = _weights({name: row[paying] for name, row in terms.items()}, reward[paying])
    negative = {name for name, weight in weights.items() if weight < 0}
    # The fit cannot tell apart two terms that move together, such as two constants.
    for costs in (negative, *(negative ^ {name} for name, row in terms.items() if row.any())):
        if costs:
            yield tuple(name for name in terms if name in costs)


def _weights(terms: Table, target: np.ndarray, with_constant: bool = False) -> dict[str, float]:
    """Return each term's least-squares weight. Terms that move together share it, whatever their sizes."""
    weights = dict.fromkeys(terms, 0.0)
    if seen := {name: row for name, row in terms.items() if row.any()}:
        design = np.column_stack([*seen.values(), *[np.ones(len(target))] * with_constant])
        sizes = np.linalg.norm(design, axis=0)
        weights.update(zip(seen, np.linalg.lstsq(design / sizes, target, rcond=_PRECISION)[0] / sizes, strict=False))
    return weights


def _fit_sum(total: np.ndarray, reward: np.ndarray) -> Total | None:
    paying = (reward != 0) & (total != 0)
    scales = [1.0]
    if paying.any() and len(reward) >= _STEPS_TO_FIT:
        scales.append(float(f"{np.median(reward[paying] / total[paying]):.7g}"))
    for scale in scales:
        if scale > 0 and _same(scale * total, reward):
            return Total(scale)
        if scale > 0 and _same(scale * total.clip(min=0), reward):
            return Total(scale, clipped=True)
    return None


def true_terms(terms: Table, reward: np.ndarray, firsts: Sequence[int]) -> Table:
    """Leave out what only looks like a term: the reward itself, a running total, or a setting such as `reward_scale`.

    `firsts` are the steps at which episodes begin.
    """
    if fit_total(terms, reward) == _PLAIN_SUM:
        return terms

    def is_running_total(values: np.ndarray, of: np.ndarray) -> bool:
        so_far = np.concatenate([np.cumsum(part) for part in np.split(of, firsts[1:])])
        return _same(values, so_far) and not _same(values, of)

    parts = [reward, *terms.values()]
    kept = {name: row for name, row in terms.items() if not any(is_running_total(row, part) for part in parts)}
    if len(kept) > 1 and reward.any():
        kept = {name: row for name, row in kept.items() if not _same(row, reward)} or kept
    if (total := fit_total(kept, reward)) and not total.subtracted:
        return kept
    without_one = [{name: row for name, row in kept.items() if name != extra} for extra in kept if reward.any()]
    fits = [(some, fit) for some in (kept, *without_one) if some and (fit := fit_total(some, reward))]
    # A setting less a constant term can pass for that term, so a plain sum comes first.
    return next((some for some, fit in fits if fit == _PLAIN_SUM), fits[0][0] if fits else kept)


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.abs(first - second).max() <= _PRECISION * max(np.abs(first).max(), np.abs(second).max()))
