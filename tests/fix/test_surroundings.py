"""A fix leaves alone what it does not edit, whatever surrounds the terms."""

from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import rewardsmith as rs
from tests.fix.worlds import Dock, dock, pasted, rewards


class Ratchet(Dock):
    """Pays for progress alone, and logs the whole number 0 when there is none."""

    def step(self, action):
        obs, _, terminated, truncated, info = super().step(action)
        terms = {"progress": max(0, 0.25 * (int(action) - 1)), "arrive": obs == 6 and 0.5}
        return obs, float(sum(terms.values())), terminated, truncated, info | {"reward_terms": terms}


def ratchet():
    return gym.wrappers.TimeLimit(Ratchet(prefix=None), 30)


@pytest.mark.parametrize("vector", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_one_envs_whole_number_does_not_cut_down_the_others_terms(vector, tmp_path):
    fix, shuttle = rs.fix(rs.audit(ratchet)), [2, 0, 2, 2, 2, 2, 2]
    envs = rs.record(fix.wrap(vector([ratchet] * 2)), tmp_path)
    envs.reset(seed=0)
    paid = [envs.step(np.array([1, action]))[1][1] for action in shuttle]
    envs.close()
    assert paid == pytest.approx(rewards(fix.wrap(ratchet()), shuttle))

    envs = rs.record(vector([ratchet] * 2), tmp_path / "plain")
    envs.reset(seed=0)
    for action in shuttle:
        envs.step(np.array([1, action]))
    envs.close()
    steps = pd.read_parquet(tmp_path / "plain")
    assert (steps["reward_progress"].sum(), steps["reward_arrive"].sum()) == (1.5, 0.5)


def test_costs_are_still_felt_once_the_stream_has_left_a_clipped_sum():
    make = partial(dock, clipped=True)
    fix = rs.fix(rs.audit(make))
    assert "Lifted" in str(fix)
    for wrap in fix.wrap, partial(pasted, fix.code):
        free = wrap(make(weights={"near": 0.3, "arrive": 2.0, "effort": 0.0}))
        assert rewards(wrap(make()), [2, 0]) - rewards(free, [2, 0]) == pytest.approx([-0.01, -0.01])
    assert np.sum(list(fix.honest.terms.values()), axis=0)[1] == pytest.approx(np.polyval(fix.honest.after[::-1], 0.99))
