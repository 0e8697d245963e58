"""Shaping for JAX envs and for envs of tensors, in their own arrays."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from rewardsmith.core.array_api import Array, entries_by_row, like, namespace, on_host
from rewardsmith.core.array_steps import ArrayHook, ArrayStep, Memory
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.observations import take
from rewardsmith.core.term import Term
from rewardsmith.core.transitions import Transitions
from rewardsmith.core.types import Batch, Info
from rewardsmith.gymtools.info_keys import reward_parts
from rewardsmith.gymtools.old_style import space_around
from rewardsmith.shaping.single import ShapedEnv


class ArrayShaping(ArrayHook):
    """Adds live terms to the rewards.

    Args:
        terms: The terms, by their names in `info["reward_terms"]`.
        action_space: One env's, if it is known.
    """

    shows = ("terms",)

    def __init__(self, terms: dict[str, Term], action_space: object = None) -> None:
        self.terms = terms
        self._payers = {name: term if is_pure(term) else _OnHost(term, action_space) for name, term in terms.items()}
        uses_host = any(isinstance(payer, _OnHost) for payer in self._payers.values())
        parts = [part for term in terms.values() for part in term.walk()]
        lasting = [part for term in terms.values() for part in _not_refunded(term)]
        self.wants_last_obs = uses_host or any(part.reads_next_obs for part in parts)
        self.needs_last_obs = next((part.name for part in lasting if part.reads_next_obs), None)
        self.reads_obs = self.wants_last_obs or any(term.reads_obs for term in terms.values())
        self.reads_terms = any(part.reads_own_terms for part in parts)
        self.needs_time_limit = next((name for name, term in terms.items() if term.time_limit == "end"), None)
        self._pure_parts = [part for term in terms.values() if is_pure(term) for part in term.walk()]

    def check_pure(self) -> None:
        for name, term in self.terms.items():
            if not is_pure(term):
                raise RewardsmithError(
                    f"The term {name!r} keeps its state in Python, so it cannot be compiled into a JAX env. Use "
                    "rs.Potential, rs.Bonus or rs.Refund, or score the rollouts afterwards with rs.RolloutScorer."
                )
            if any(callable(part.weight) for part in term.walk()):
                raise RewardsmithError(
                    f"The term {name!r} has a schedule, but a compiled step cannot count the steps of all envs. Give "
                    'it a constant weight, and scale info["reward_terms"] in your training loop.'
                )

    def open(self, obs: Batch, zeros: Array) -> Memory:
        return {name: payer.open(obs, zeros) for name, payer in self._payers.items()}

    def pay(self, memory: Memory, step: ArrayStep) -> tuple[Array, Info, Memory]:
        bonuses, kept = {}, {}
        for name, payer in self._payers.items():
            bonus, kept[name] = payer.pay(memory[name], step)
            bonuses[name] = bonus if step.real is None else namespace(bonus).where(step.real, bonus, 0.0)
        for part in self._pure_parts:
            part.tick(step.reward.shape[0])
        entries = reward_parts(step.info, step.reward, bonuses)
        return sum(bonuses.values(), step.reward), entries, kept

    def on_host(self, env: gym.Env) -> gym.Env:
        return ShapedEnv(env, self.terms)


def is_pure(term: Term) -> bool:
    """Return whether `open` and `pay` stand for a term. They do not if a subclass changes how it is scored."""

    def is_own(part: Term) -> bool:
        changed = (kind for kind in type(part).__mro__ if vars(kind).keys() & {"pay", "begin", "score", "update"})
        return (kind := next(changed)) is not Term and "pay" in vars(kind) and not part.needs_host

    return all(map(is_own, term.walk()))


def _not_refunded(term: Term) -> Iterator[Term]:
    if not term.keeps_optimal_policy:
        yield term
        for part in term.parts:
            yield from _not_refunded(part)


class _OnHost:
    """Runs any other term on NumPy copies. Its memory is which envs have yet to begin their episodes."""

    def __init__(self, term: Term, action_space: object) -> None:
        self._term, self._action_space, self._is_bound = term, action_space, False

    def open(self, obs: Batch, zeros: Array) -> Memory:
        return zeros == 0

    def pay(self, fresh: Memory, step: ArrayStep) -> tuple[Array, Memory]:
        term, rows = self._term, len(step.reward)
        obs, action = on_host(step.obs), on_host(step.action)
        if not self._is_bound:
            given = self._action_space if isinstance(self._action_space, gym.Space) else None
            term.bind(space_around(take(obs, 0)), given or space_around(take(action, 0)), rows)
            self._is_bound = True
        if len(starting := np.flatnonzero(on_host(fresh))):
            term.begin(take(obs, starting), starting)
        envs = np.arange(rows) if step.real is None else np.flatnonzero(on_host(step.real))
        bonuses, info = np.zeros(rows), on_host(entries_by_row(step.info, rows))
        if len(envs):
            outcome = on_host(step.reward).astype(float), on_host(step.terminated), on_host(step.truncated)
            infos = [take(info, env) for env in envs.tolist()]
            columns: tuple[Any, ...] = *take((obs, action, on_host(step.next_obs), *outcome), envs), envs, infos
            batch = Transitions(*columns)
            bonuses[envs] = term.checked_score(batch)
            term.update(batch)
        return like(bonuses, step.reward), fresh & ~fresh if step.restarted is None else step.restarted
