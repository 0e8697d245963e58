"""Solving with gamma = 1 where some policies never end. That is sound if they all lose without bound."""

from dataclasses import replace

import numpy as np

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.tabular.solver.layout import Layout
from rewardsmith.tabular.solver.methods import converge
from rewardsmith.tabular.solver.newton import chain_values, finish
from rewardsmith.tabular.solver.ordering import predecessors, spread
from rewardsmith.tabular.solver.problem import Problem, Update

_NEARLY_ONE = 1 - 1e-8
_TIE = 1e-9  # a loop that loses less than this share of the values on each step counts as free


class EndlessError(RewardsmithError):
    """An undiscounted return is infinite or undefined."""


def solve_undiscounted(problem: Problem) -> tuple[Update, float]:
    """Return the solution and a bound on its error."""
    update = _solve_through_discount(problem)
    if problem.beta is None:
        ties = update.q >= update.values[:, None] - _TIE * np.abs(update.values).max()
        _refuse_endless(problem.layout, ties, any_choice=True)
        steps = _solve_through_discount(replace(problem, rewards=np.where(ties, 1.0, -np.inf), tolerance=0.0)).before
    else:
        steps = chain_values(problem.layout.chain(update.policy), np.ones(len(update.q)), 1.0, 1e-10)
    return update, _certify(problem, update, steps)


def _solve_through_discount(problem: Problem) -> Update:
    """A discount close to 1 finds a policy that ends, which Newton's method needs as its start."""
    discounted = converge(replace(problem, gamma=_NEARLY_ONE))
    _refuse_endless_policy(problem, discounted)
    return finish(problem, discounted.before, check=lambda update: _refuse_endless_policy(problem, update))


def _certify(problem: Problem, update: Update, steps: np.ndarray) -> float:
    """Bracket the optimum between values that the Bellman update lowers and values that it raises."""
    margin = 4 * (update.residual + update.round_off) * steps
    above, below = problem.update(update.before + margin), problem.update(update.before - margin)
    lowered = above.values + above.round_off <= above.before[:-1]
    raised = below.values - below.round_off >= below.before[:-1]
    return float(margin.max()) + update.round_off if lowered.all() and raised.all() else np.inf


def _refuse_endless_policy(problem: Problem, update: Update) -> None:
    policy = update.policy
    used = policy > _TIE if policy.ndim == 2 else policy[:, None] == np.arange(problem.layout.n_actions)
    _refuse_endless(problem.layout, used, any_choice=False)


def _refuse_endless(layout: Layout, used: np.ndarray, any_choice: bool) -> None:
    """Raise if an episode can last for ever under a mixture of the `used` actions, or under any choice of them.

    The graph's nodes are the states, then the pairs, then the end. A pair leads to an end if one outcome does.
    """
    n_states, n_pairs = layout.n_states, used.size
    end = n_states + n_pairs
    pairs = np.arange(n_states, end)
    sources = np.repeat(pairs, layout.widths)
    outcomes = np.where(layout.successors == n_states, end, layout.successors)
    edges = [np.where(used.ravel(), pairs, np.arange(n_pairs) // layout.n_actions)]
    edges.append(np.where(layout.probabilities > 0, outcomes, sources))  # a self-loop stands for no edge
    offsets = np.concatenate([np.arange(0, n_pairs, layout.n_actions), n_pairs + layout.offsets.view(np.int64)])
    starts, lists, needed = predecessors(offsets.astype(np.uint64), np.concatenate(edges).astype(np.uint32))
    needed[n_states if any_choice else 0 :] = 1
    spread(starts, lists, needed, np.array([end]))
    if needed[:n_states].any():
        state = layout.outward(needed[:n_states] > 0).argmax()
        raise EndlessError(
            f"With gamma = 1, an episode can go on for ever from state {state}, under a policy that does as well as "
            "any that ends it. Use a gamma below 1, mark the states that end an episode as terminal, "
            "or give every loop a cost."
        )
