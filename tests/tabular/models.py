"""Random models, and dense reference solvers that share no code with the package."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st
from scipy.special import logsumexp

import rewardsmith as rs

KINDS = ["deterministic", "sparse", "dense", "acyclic"]
seeds = st.integers(0, 2**32 - 1)
kinds = st.sampled_from(KINDS)


@dataclass
class Tables:
    P: np.ndarray
    R: np.ndarray
    terminal: np.ndarray

    @property
    def mdp(self):
        return rs.MDP.from_arrays(self.P, self.R, terminal=self.terminal)

    @property
    def moves(self):
        """Transitions with everything into or out of a terminal state removed."""
        return self.P * ~self.terminal * ~self.terminal[:, None, None]

    def rewards(self, R=None):
        return (self.R if R is None else R) * ~self.terminal[:, None]


def random_tables(rng, kind="sparse", states=None, actions=None, terminals=None):
    states, actions = states or rng.integers(3, 12), actions or rng.integers(1, 4)
    width = {"deterministic": 1, "dense": states}.get(kind, 2)
    terminal = np.arange(states) < max(rng.integers(3) if terminals is None else terminals, kind == "acyclic")
    P = np.zeros((states, actions, states))
    for s, a in np.ndindex(states, actions):
        targets = rng.integers(max(s, 1) if kind == "acyclic" else states, size=width)
        np.add.at(P[s, a], targets, rng.dirichlet(np.ones(width)))
    shuffle = rng.permutation(states)
    return Tables(P[shuffle][:, :, shuffle], rng.normal(size=(states, actions)), terminal[shuffle])


def random_prior(rng, shape):
    return rng.dirichlet(np.ones(shape[1]), size=shape[0])


def state_values(q, beta=None, prior=None):
    if beta is None:
        return q.max(axis=1)
    return logsumexp(beta * q, b=np.full(q.shape, 1 / q.shape[1]) if prior is None else prior, axis=1) / beta


def policy_values(tables, chances, gamma, R=None):
    chain = np.einsum("sa,sat->st", chances, tables.moves)
    return np.linalg.solve(np.eye(len(chain)) - gamma * chain, (chances * tables.rewards(R)).sum(axis=1))


def iterate_q(tables, gamma, beta=None, prior=None, R=None):
    """Plain value iteration."""
    moves, rewards = tables.moves, tables.rewards(R)
    log_prior = np.log(np.full(rewards.shape, 1 / rewards.shape[1]) if prior is None else prior)
    q = rewards
    for _ in range(100_000):
        values = q.max(axis=1) if beta is None else np.logaddexp.reduce(beta * q + log_prior, axis=1) / beta
        q, old = rewards + gamma * moves @ values, q
        if np.abs(q - old).max() < 1e-13 + 2e-15 / (beta or 1):
            return q
    raise AssertionError("value iteration did not converge")


def corridor(length=6, step=-1.0, exits=(0.0, 0.0)):
    """Walk left or right between two terminal states."""
    P, R = np.zeros((length, 2, length)), np.full((length, 2), step)
    for s in range(length):
        P[s, 0, max(s - 1, 0)] = P[s, 1, min(s + 1, length - 1)] = 1
    R[1, 0], R[-2, 1] = exits
    return Tables(P, R, np.isin(np.arange(length), [0, length - 1]))
