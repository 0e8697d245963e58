"""The optimal policy of the shaped env, found by solving its whole model, against the task's own optimum."""

import gymnasium as gym
import numpy as np
import pytest

import rewardsmith as rs

GAMMA = 0.9
BEST = GAMMA**5  # the goal is six moves away


def lake():
    return gym.make("FrozenLake-v1", is_slippery=False)


def farmable(obs, action, next_obs):
    return 0.5 * (next_obs > obs)


def task_return_of_the_optimum(term):
    mdp = rs.MDP.from_env(rs.shape(lake(), term))
    policy, env = rs.solve(mdp, GAMMA).policy, rs.shape(lake(), term)
    env.reset(seed=0)
    state, total = int(mdp.start.argmax()), 0.0
    for step in range(30):
        _, _, terminated, _, info = env.step(int(policy[state]))
        total += GAMMA**step * info["task_reward"]
        if terminated:
            break
        state = mdp.next_states[mdp.offsets[state * mdp.n_actions + policy[state]]]
    return total


@pytest.mark.parametrize(
    "term",
    [
        rs.Potential(rs.terms.ValueTable(np.random.default_rng(0).normal(0, 10, 16)), GAMMA, offset=-3),
        rs.terms.Subgoals([3, 8], GAMMA, weight=5),
        rs.Refund(farmable, GAMMA),
        rs.Refund(farmable, GAMMA, delay=3),
    ],
    ids=["potential", "subgoals", "refund", "longer refund"],
)
def test_safe_terms_keep_the_optimum(term):
    assert task_return_of_the_optimum(term) == pytest.approx(BEST)
    assert rs.audit(rs.shape(lake(), term), gamma=GAMMA).verdict == "safe"


def test_the_raw_bonus_does_not():
    assert task_return_of_the_optimum(rs.Bonus(farmable)) == 0
