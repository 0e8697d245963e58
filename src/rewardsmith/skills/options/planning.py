"""Option models, and planning with them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from rewardsmith.core.arrays import NONE
from rewardsmith.core.errors import RewardsmithError, check_range
from rewardsmith.core.types import Obs
from rewardsmith.skills.exploration.experience import Experience
from rewardsmith.skills.exploration.explorer import Source, explore
from rewardsmith.skills.lookup import Lookup
from rewardsmith.skills.options.option import FIRST_MIXTURE, Option, OptionSet
from rewardsmith.tabular import MDP, solve

MAX_MODEL_ENTRIES = 50_000_000
SKILL_GAMMA = 0.99  # discounts the pseudo-reward that a discovered option earns on arrival


@dataclass(frozen=True, eq=False)
class OptionModel:
    """What an action or option does from each state.

    Attributes:
        starts: Whether it can start.
        rewards: The discounted reward that it collects.
        arrivals: `arrivals[s, x]` is the mean of `gamma ** duration` over its runs from s, counting only those that
            stop in x with the episode still going.
    """

    starts: np.ndarray
    rewards: np.ndarray
    arrivals: sparse.csr_array


@dataclass(frozen=True, eq=False)
class Plan:
    """The best use of some options. Choices are numbered as in `OptionActions`.

    Attributes:
        observations: Each state's observation.
        values: Each state's value.
        q: Each choice's value, or minus infinity where it is not available.
        act: Returns an observation's best choice, or None for one that was never met.
    """

    observations: Sequence[Obs]
    values: np.ndarray
    q: np.ndarray
    act: Lookup


def option_models(env: Source, options: Iterable[Option], *, gamma: float = 0.99) -> dict[str, OptionModel]:
    """Return each option's model by its name, solved exactly on the states of `explore(env)`.

    A model may have 50 million entries.

    Args:
        env: The env, its experience, or an `MDP`.
        options: The options.
        gamma: The discount, below 1.
    """
    mdp = explore(env)
    option_set = OptionSet(mdp.actions, options)
    models = choice_models(mdp, option_set, gamma)[mdp.n_actions :]
    return {option.name: model for option, model in zip(option_set.options, models, strict=True)}


def plan(env: Source, options: Iterable[Option], *, gamma: float = 0.99, primitives: bool = True) -> Plan:
    """Solve the semi-Markov problem that the options' models make.

    Args:
        env: The env, its experience, or an `MDP`.
        options: The options.
        gamma: The discount, below 1.
        primitives: If False, the env's own actions are used only where no option can start.
    """
    mdp = explore(env)
    models = choice_models(mdp, OptionSet(mdp.actions, options), gamma)
    allowed = np.column_stack([model.starts for model in models])
    if not primitives:
        allowed[allowed[:, mdp.n_actions :].any(axis=1), : mdp.n_actions] = False
    # Few options can start in any one state, so each state has a short menu of its own.
    menus = np.argsort(~allowed, axis=1, kind="stable")[:, : allowed.sum(axis=1).max()].copy()
    solution = solve(semi_mdp(models, menus, gamma), gamma, allowed=np.take_along_axis(allowed, menus, axis=1))
    q = np.full(allowed.shape, -np.inf)
    np.put_along_axis(q, menus, solution.q, axis=1)
    choices = menus[np.arange(mdp.n_states), solution.policy]
    return Plan(mdp.observations, solution.values, q, mdp.actor(choices))


def choice_models(mdp: Experience, option_set: OptionSet, gamma: float) -> list[OptionModel]:
    """Return the models of the actions, and then of the options."""
    gamma = check_range(gamma, "For option models, gamma", 1e-6, 0.999999)
    chances = gamma * mdp.probabilities * ~mdp.terminated
    steps = sparse.csr_array((chances, (mdp.pairs, mdp.next_states)), shape=(mdp.tries.size, mdp.n_states))
    everywhere, n_actions = np.ones(mdp.n_states, dtype=bool), mdp.n_actions
    models = [OptionModel(everywhere, mdp.expected_rewards[:, a], steps[a::n_actions]) for a in range(n_actions)]
    for rules in option_set.columns(mdp.observations):
        models.append(option_model(models, rules, option_set.mixtures))
    return models


def option_model(earlier: Sequence[OptionModel], rules: np.ndarray, mixtures: Sequence[np.ndarray] = ()) -> OptionModel:
    """Solve an option's Bellman equations, given its `RULE` for each state and the models of what it may choose."""
    n_states, acts = len(rules), np.flatnonzero(rules["choice"] != NONE)
    shares = _shares(rules["choice"][acts], mixtures)
    rewards, arrivals = chosen_steps(earlier, shares.col, acts[shares.row])
    mean = sparse.csr_array((shares.data, (shares.row, np.arange(shares.nnz))), shape=(len(acts), shares.nnz))
    step_rewards, moves = mean @ rewards, mean @ arrivals
    onward = sparse.csr_array(moves * ~rules["exits"][acts, None] * (1 - rules["stop_chance"]))
    stopping = moves - onward
    endings = np.unique(stopping.indices)
    if len(acts) * len(endings) > MAX_MODEL_ENTRIES:
        raise RewardsmithError(
            f"An option runs in {len(acts):,} states and can stop in {len(endings):,}, so its model passes the limit "
            f"of {MAX_MODEL_ENTRIES:,} entries. Make it stop in fewer states, or use OptionLearner."
        )
    system = splu(sparse.csc_array(sparse.eye_array(len(acts)) - onward[:, acts]))
    solved = system.solve(np.column_stack([step_rewards, stopping[:, endings].toarray()]))
    rows, columns = np.nonzero(solved[:, 1:] > 1e-15)
    arrivals = sparse.csr_array((solved[rows, columns + 1], (acts[rows], endings[columns])), (n_states, n_states))
    return OptionModel(rules["starts"].copy(), np.bincount(acts, solved[:, 0], n_states), arrivals)


def _shares(choices: np.ndarray, mixtures: Sequence[np.ndarray]) -> sparse.coo_array:
    """Return a row for each choice, which holds the chance of each action or option that it comes to."""
    sure, mixed = np.flatnonzero(choices >= 0), np.flatnonzero(choices <= FIRST_MIXTURE)
    chances = np.array([mixtures[FIRST_MIXTURE - choice] for choice in choices[mixed].tolist()], ndmin=2)
    rows, actions = np.nonzero(chances)
    places = np.append(sure, mixed[rows]), np.append(choices[sure], actions)
    shape = len(choices), places[1].max(initial=0) + 1
    return sparse.coo_array((np.append(np.ones(len(sure)), chances[rows, actions]), places), shape=shape)


def chosen_steps(
    models: Sequence[OptionModel], choices: np.ndarray, states: np.ndarray
) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the reward, and a row of arrivals, for each pair of a choice and a state."""
    used = np.union1d(choices, [0])
    rows = used.searchsorted(choices) * len(models[0].starts) + states
    rewards = np.concatenate([models[choice].rewards for choice in used])
    return rewards[rows], sparse.vstack([models[choice].arrivals for choice in used], format="csr")[rows]


def semi_mdp(models: Sequence[OptionModel], menus: np.ndarray, gamma: float) -> MDP:
    """Return an MDP in which action `a` in state `s` runs the model `menus[s, a]`.

    Discount beyond one step's becomes a chance of ending.
    """
    n_states, n_actions = menus.shape
    rewards, arrivals = chosen_steps(models, menus.ravel(), np.arange(n_states).repeat(n_actions))
    ending = sparse.csr_array(np.maximum(1 - (arrivals / gamma).sum(axis=1), 0)[:, None])
    outcomes = sparse.hstack([arrivals / gamma, ending], format="csr")
    return MDP(
        n_actions=n_actions,
        offsets=outcomes.indptr,
        next_states=outcomes.indices % n_states,
        probabilities=outcomes.data,
        rewards=rewards.repeat(np.diff(outcomes.indptr)),
        terminated=outcomes.indices == n_states,
        start=np.full(n_states, 1 / n_states),
    )


def reach(mdp: MDP, rewards: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return each state's best choice for a pseudo-reward, or `NONE` where there is nothing to earn.

    Args:
        mdp: The dynamics.
        rewards: Each outcome's pseudo-reward, at least 0.
        ends: The outcomes that end the attempt.
    """
    # Only the states that can earn or go on are solved, so that a local option costs little in a large model.
    ends, bounds = mdp.terminated | ends, mdp.offsets[:: mdp.n_actions]
    live = np.logical_or.reduceat((rewards > 0) | ~ends, bounds[:-1])
    choices, kept = np.full(mdp.n_states, NONE), np.flatnonzero(live.repeat(np.diff(bounds)))
    if len(kept):
        states, reached = np.flatnonzero(live), mdp.next_states[kept]
        part = MDP(
            n_actions=mdp.n_actions,
            offsets=np.append(kept.searchsorted(mdp.offsets[:-1].reshape(mdp.shape)[states]), len(kept)),
            next_states=states.searchsorted(reached) * live[reached],
            probabilities=mdp.probabilities[kept],
            rewards=rewards[kept].astype(float),
            terminated=ends[kept] | ~live[reached],
            start=np.full(len(states), 1 / len(states)),
        )
        solution = solve(part, SKILL_GAMMA)
        choices[states] = np.where(solution.values > 1e-9, solution.policy, NONE)
    return choices
