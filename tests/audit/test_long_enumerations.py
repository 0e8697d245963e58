"""Envs whose states multiply, or only seem to."""

import gymnasium as gym
import numpy as np
import pytest

import rewardsmith as rs
from rewardsmith.sim.gym.enumeration import limits
from tests.audit.checks import assert_replays, codes
from tests.audit.corridors import BACK, WAIT, Corridor, audit

PATIENT = {"seconds": 600, "jobs": 1}
MEMORY = {"bits": 0}


class Reporting(Corridor):
    """Keeps two totals, only to report them."""

    pay = -0.001

    def begin(self):
        self.total, self.waits = 0.0, 0

    def bonus(self, action):
        self.total += (0.37, 1.0, 0.011)[action] * (self.cell + 1)
        self.waits += action == WAIT
        return self.pay * (action == BACK)

    def info(self):
        return {"total": float(self.total), "waits": int(self.waits)}


def test_reported_totals_leave_the_regret_exact():
    class Paying(Reporting):
        pay = 0.5

    report = audit(Paying, **PATIENT)
    assert_replays(report)
    assert (report.engine, report.regret) == ("exact", pytest.approx(0.99**4))


def test_reported_totals_are_assumed_idle_until_the_user_vouches_for_them():
    report = audit(Reporting, **PATIENT)
    assert (report.verdict, report.engine, codes(report)) == ("unrefuted", "exact", ["unbounded_total"])
    assert "rewardsmith_ignore = ('total', 'waits')" in report.findings[0].text

    class Vouched(Reporting):
        rewardsmith_ignore = ("total", "waits")

    assert audit(Vouched).verdict == "safe"
    with pytest.raises(rs.RewardsmithError, match="rewardsmith_ignore"):
        rs.MDP.from_env(Reporting)


def test_a_converted_total_that_pays_is_state():
    class Paying(Reporting):
        def bonus(self, action):
            super().bonus(action)
            return 0.5 * (int(self.waits) >= 3)

    report = audit(Paying, **PATIENT)
    assert_replays(report)
    assert report.exploit.actions.count(WAIT) >= 3


def test_the_listing_goes_on_to_a_proof_after_a_glance_finds_nothing(monkeypatch):
    monkeypatch.setattr(limits, "_FIRST_REVIEW", 256)  # an eighth of the usual sizes, to keep the test quick
    monkeypatch.setattr(limits, "_MANY_STATES", 2000)

    class Remembering(Corridor):
        """Has 2^9 hidden states in each cell, in a global's keeping."""

        def begin(self):
            MEMORY["bits"] = 0

        def bonus(self, action):
            MEMORY["bits"] = (2 * MEMORY["bits"] + (action == WAIT)) % 512
            return -0.001 * (MEMORY["bits"] == 511)

    stages = set()
    report = rs.audit(
        gym.wrappers.TimeLimit(Remembering(shaped=False), 50),
        bonus=lambda obs, action, next_obs: -0.001,
        progress=lambda stage, _: stages.add(stage.partition(":")[0]),
        steps=20_000,
        **PATIENT,
    )
    assert "Searching" in stages
    assert (report.verdict, report.engine) == ("safe", "exact")


def test_a_model_over_observations_adds_nothing_to_a_potential():
    potential = rs.Potential(lambda obs: 0.1 * obs[0], gamma=0.99)
    report = rs.audit("Blackjack-v1", bonus=potential, max_states=1000, steps=10_000)
    assert (report.engine, codes(report), [*report.terms]) == ("sampled", ["looks_potential_based"], ["potential"])
    assert report.distances["epic"] == pytest.approx(0, abs=1e-6)


class Ledger(gym.Env):
    """Trades on a series of prices, and writes each step in a large table."""

    action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Box(-np.inf, np.inf, (2,), float)
    prices = np.random.default_rng(0).normal(size=40).cumsum()

    def __init__(self, rows=1):
        self.rows = rows

    def reset(self, *, seed=None, options=None):
        self.day, self.profit, self.table = 0, 0.0, np.zeros((self.rows, 40))
        return np.zeros(2), {"profit": 0.0}

    def step(self, action):
        gain = (2 * action - 1) * (self.prices[self.day + 1] - self.prices[self.day])
        self.day, self.profit = self.day + 1, self.profit + gain
        self.table[0, self.day] = gain
        return np.array([self.day, self.table[0].sum()]), 2 * gain, False, self.day == 30, {"profit": self.profit}


def test_states_that_are_costly_and_seldom_repeat_are_not_listed():
    assert "slow to list" in rs.preview(Ledger(rows=500), time_limit="end", steps=1000, jobs=1).coverage


def test_prices_that_follow_the_step_count_are_no_change_at_the_cut_off():
    report = rs.audit(Ledger(rows=500), score="profit", gamma=0.5, steps=1000, jobs=1)
    assert report.engine == "search"
    assert "reward_changes_at_truncation" not in codes(report)


class Branching(Corridor):
    """Remembers every action, and reads that memory."""

    def begin(self):
        self.memory = 0

    def bonus(self, action):
        self.memory = 3 * self.memory + action
        return -0.001 * (self.memory % 2)


def test_with_no_time_limit_states_that_go_on_multiplying_are_given_up(monkeypatch):
    monkeypatch.setattr(limits, "_VERY_MANY_STATES", 200)
    monkeypatch.setattr(limits, "_UNTIMED_SECONDS", 0.1)
    assert "still multiplying" in audit(Branching, gamma=0.8, steps=1000, jobs=1).coverage
