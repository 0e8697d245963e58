"""Policy iteration as Newton's method. It finishes any problem, hard or soft, however slowly sweeps converge."""

import math
from collections.abc import Callable

import numpy as np

from rewardsmith.tabular.solver.layout import OutcomeLists
from rewardsmith.tabular.solver.problem import BellmanProblem, Update

_MAX_STEPS = 2000
_NOISY_STEPS = 6
_KRYLOV_STEPS = 200
_WIDEST_BAND = 3000  # past this, an LU factorisation fills in


def finish(problem: BellmanProblem, values: np.ndarray) -> Update:
    """Improve `values` until they are settled or rounding stops all progress, and return the best update seen."""
    best = update = problem.update(values)
    slack, noisy_steps = (0.1 if problem.gamma < 1 else 1e-10), 0
    for _ in range(_MAX_STEPS):
        if problem.settled(best) or noisy_steps == _NOISY_STEPS or not np.isfinite(update.residual):
            break
        problem.check(update)
        gaps = update.values - update.before[:-1]
        values = update.before + chain_values(problem.layout.chain(update.policy), gaps, problem.gamma, slack)
        if problem.gamma < 1:
            for backwards in (True, False):  # these carry a change of policy further than one step
                problem.sweep(values, backwards)
        update = problem.update(values)
        if update.residual > 0.9 * best.residual:
            slack = max(0.8 * slack, 1e-10)  # with exact steps, policy iteration cannot cycle
            if best.residual < 100 * best.round_off:
                noisy_steps += 1
        if update.residual < best.residual:
            best = update
    return best


def chain_values(chain: OutcomeLists, rewards: np.ndarray, gamma: float, slack: float) -> np.ndarray:
    """Return a Markov chain's values, leaving at most the fraction `slack` of the residual.

    BiCGSTAB runs on the system that a symmetric Gauss-Seidel pass leaves. Where it fails, the chain mixes
    slowly, which is usually where a sparse LU factorisation is cheap. If not, the answer is rougher than asked.
    """

    def smooth(values: np.ndarray, payments: np.ndarray) -> np.ndarray:
        values = values.copy()
        for backwards in (False, True):
            chain.sweep(payments, gamma, values, backwards)
        return values

    size, nothing = chain.n_states + 1, np.zeros((chain.n_states, 1))
    first_pass = smooth(np.zeros(size), rewards.reshape(-1, 1))
    scale = np.abs(first_pass).max() or 1.0  # so that no product of two residuals underflows

    def system(values: np.ndarray) -> np.ndarray:
        return values - smooth(values, nothing)

    with np.errstate(all="ignore"):
        values, converged = _bicgstab(system, first_pass / scale, slack)
        if converged:
            return values * scale
        if chain.bandwidth <= _WIDEST_BAND:
            return _factorised(chain, rewards, gamma)
        helped = np.abs(system(values) * scale - first_pass).max() < scale
    return values * scale if helped else first_pass


def _bicgstab(system: Callable[[np.ndarray], np.ndarray], target: np.ndarray, slack: float) -> tuple[np.ndarray, bool]:
    """Return a solution (van der Vorst, 1992), and whether it leaves at most `slack` of the residual.

    SciPy's takes its inner products from BLAS, whose threads wait for each other on a busy machine, many times over.
    """
    values, residual, direction = np.zeros_like(target), target.copy(), target.copy()
    rho = _inner(target, target)
    enough = slack**2 * rho
    for _ in range(_KRYLOV_STEPS if rho else 0):
        moved = system(direction)
        alpha = rho / _inner(target, moved)
        if not math.isfinite(alpha):
            return values, False
        values += alpha * direction
        residual -= alpha * moved
        if _inner(residual, residual) <= enough:
            return values, True
        turned = system(residual)
        omega = _inner(turned, residual) / _inner(turned, turned)
        values += omega * residual
        residual -= omega * turned
        if _inner(residual, residual) <= enough:
            return values, True
        rho, before = _inner(target, residual), rho
        direction = residual + rho / before * alpha / omega * (direction - omega * moved)
    return values, not target.any()


def _inner(first: np.ndarray, second: np.ndarray) -> np.float64:
    return np.einsum("i,i", first, second)


def _factorised(chain: OutcomeLists, rewards: np.ndarray, gamma: float) -> np.ndarray:
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    size = chain.n_states + 1
    offsets = np.append(chain.offsets, chain.offsets[-1]).astype(np.int32)
    moves = sparse.csr_array((chain.probabilities, chain.successors.view(np.int32), offsets), shape=(size, size))
    return spsolve(sparse.eye_array(size, format="csr") - gamma * moves, np.append(rewards, 0.0))
