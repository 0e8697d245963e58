"""Optimal values and the values of given policies."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from rewardsmith.core.errors import RewardsmithError, check_gamma, check_range
from rewardsmith.tabular.checks import check_distributions, check_indices, place
from rewardsmith.tabular.mdp import MDP, ROW_SUM_ERROR
from rewardsmith.tabular.solver.layout import OutcomeLists, has_ordered_layout, magnitude, ordered_layout, plain_layout
from rewardsmith.tabular.solver.mixing import solve_by_mixing
from rewardsmith.tabular.solver.newton import finish
from rewardsmith.tabular.solver.ordered import converge
from rewardsmith.tabular.solver.problem import BellmanProblem, Update
from rewardsmith.tabular.solver.soft import check_beta, check_prior, supported
from rewardsmith.tabular.solver.undiscounted import solve_undiscounted

_TOLERANCE = 1e-10
_LARGEST_REWARD = 1e280


@dataclass(frozen=True, eq=False)
class Solution:
    """The optimal behaviour in a model.

    Attributes:
        values: Each state's value, with shape (S,).
        q: Each action's value, with shape (S, A). It is minus infinity where `allowed` bars the action.
        policy: Each state's best action, with shape (S,). With `beta`, the actions' probabilities, with shape (S, A).
        error_bound: No entry of `values` is further than this from the truth, rounding included. The same holds
            for `q`, up to the rounding of the entry itself.
    """

    values: np.ndarray
    q: np.ndarray
    policy: np.ndarray
    error_bound: float


def solve(
    mdp: MDP,
    gamma: float = 0.99,
    beta: float | None = None,
    *,
    prior: ArrayLike | None = None,
    tolerance: float | None = None,
    allowed: ArrayLike | None = None,
) -> Solution:
    """Solve a model, with the algorithm that suits its structure.

    - No cycles but self-loops: one backward pass.
    - Deterministic: policy iteration, with exact evaluation in one pass.
    - Never ending, and quick to mix: modified policy iteration that removes the common error in one step.
    - Other stochastic models: Gauss-Seidel sweeps, outwards from the ends.
    - Soft, or slow to sweep: policy iteration with BiCGSTAB, and sparse LU if that fails.

    The error bound comes from one Bellman update of the answer, and takes the model's float64 numbers as exact.

    Args:
        mdp: The model.
        gamma: The discount. It may be 1 if every policy that never ends loses without bound.
        beta: The inverse temperature. With it, each step also pays `-log(policy / prior) / beta`.
        prior: The prior policy, as (S, A) or (A,) probabilities; uniform by default. Its zeros are never chosen.
        tolerance: The absolute error to aim for; by default 1e-10, and less if all rewards are small. If rounding
            makes that impossible, `error_bound` says what was reached.
        allowed: An (S, A) boolean mask of the actions that may be taken.

    Raises:
        RewardsmithError: If an argument is malformed, or `gamma` is 1 and a best policy never ends.
    """
    gamma, beta = check_gamma(gamma), check_beta(beta)
    weights = check_prior(prior, check_model(mdp).shape, allowed)
    if tolerance is not None:
        tolerance = check_range(tolerance, "tolerance", above=True)
    rewards = mdp.expected_rewards
    if (largest := magnitude(rewards)) > _LARGEST_REWARD:
        raise RewardsmithError(f"A reward of size {largest:g} could overflow the values. Scale the rewards down.")
    tolerance = tolerance or _TOLERANCE * min(largest, 1.0)

    def pose(layout: OutcomeLists) -> BellmanProblem:
        soft_prior = None if beta is None or weights is None else layout.inward(weights)
        return BellmanProblem(layout, layout.inward(supported(rewards, weights)), gamma, tolerance, beta, soft_prior)

    layout, update, error_bound = _solve_certified(mdp, gamma, pose)
    values, q, policy = map(layout.outward, (update.values, update.q, update.policy))
    if prior is not None and weights is not None and not weights.all():
        q = rewards + gamma * mdp.next_values(values)  # an action outside the prior still has a value
        q = q if allowed is None else np.where(np.asarray(allowed, dtype=bool), q, -np.inf)
    return Solution(values, q, policy, error_bound)


def evaluate(
    mdp: MDP, policy: ArrayLike, gamma: float = 0.99, beta: float | None = None, *, prior: ArrayLike | None = None
) -> np.ndarray:
    """Return each state's value under a policy.

    Args:
        mdp: The model.
        policy: An action for each state, or (S, A) probabilities.
        gamma: The discount. It may be 1 if the policy always ends.
        beta: The inverse temperature, to charge the policy for leaving the prior as `solve` does.
        prior: The prior policy; uniform by default.
    """
    check_model(mdp)
    if np.ndim(policy) == 1:
        chances = check_indices(policy, "policy", *mdp.shape)[:, None] == np.arange(mdp.n_actions)
    else:
        chances = check_distributions(policy, "policy", mdp.shape)
    rewards = mdp.expected_rewards
    if (beta := check_beta(beta)) is not None:
        rewards = rewards - _log_ratios(mdp, chances, check_prior(prior, mdp.shape)) / beta
    return solve(_chain(mdp, chances).with_rewards((chances * rewards).sum(axis=1, keepdims=True)), gamma).values


def check_model(mdp: object) -> MDP:
    """Return `mdp`, if it is a model."""
    if not isinstance(mdp, MDP):
        raise RewardsmithError(
            f"Expected an MDP, but got a {type(mdp).__name__}. Build one with MDP.from_env or MDP.from_arrays."
        )
    return mdp


def _log_ratios(mdp: MDP, chances: np.ndarray, prior: np.ndarray | None) -> np.ndarray:
    """Return log(policy / prior) at the actions that the policy takes."""
    weights = np.full(mdp.shape, 1 / mdp.n_actions) if prior is None else prior
    taken = chances > 0
    if not weights[taken].all():
        where = place(np.argwhere(taken & (weights == 0))[0])
        raise RewardsmithError(f"The prior has no support at {where}, which the policy takes. Widen the prior.")
    return np.log(np.divide(chances, weights, where=taken, out=np.ones(mdp.shape)))


def _chain(mdp: MDP, chances: np.ndarray) -> MDP:
    """Return the one-action model of following a policy."""
    probabilities = mdp.probabilities * mdp.per_outcome(chances)
    kept = np.flatnonzero(probabilities)
    offsets = np.searchsorted(kept, mdp.offsets[:: mdp.n_actions])
    outcomes = (mdp.next_states[kept], probabilities[kept], np.zeros(len(kept)), mdp.terminated[kept])
    return MDP(1, offsets, *outcomes, mdp.start, terminal=mdp.terminal)


def _solve_certified(
    mdp: MDP, gamma: float, pose: Callable[[OutcomeLists], BellmanProblem]
) -> tuple[OutcomeLists, Update, float]:
    """Choose the algorithm from the model's structure. Return its layout, the solution, and a bound on the error."""
    if gamma < 1 and not (mdp.deterministic or has_ordered_layout(mdp) or mdp.terminated.any()):
        problem = pose(plain_layout(mdp))
        if (hard := solve_by_mixing(replace(problem, beta=None))) is not None:
            return _bounded(problem, hard if problem.beta is None else finish(problem, hard.before))
    problem = pose(ordered_layout(mdp))
    if gamma == 1 and problem.layout.longest_episode == np.inf:
        return problem.layout, *solve_undiscounted(problem)
    return _bounded(problem, converge(problem))


def _bounded(problem: BellmanProblem, update: Update) -> tuple[OutcomeLists, Update, float]:
    """The error is at most one update's, times the number of steps over which errors can add up."""
    leak = 1 - problem.gamma * (1 + ROW_SUM_ERROR)
    horizon = min(1 / leak if leak > 0 else np.inf, 1.001 * problem.layout.longest_episode)  # that length is rounded
    error = update.residual + update.round_off
    return problem.layout, update, error and error * horizon
