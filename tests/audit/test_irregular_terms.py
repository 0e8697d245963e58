"""Rewards that are not the plain sum of what they log, and tasks that know more than the reward."""

import gymnasium as gym
import numpy as np
import pytest

import rewardsmith as rs
from tests.audit.checks import codes


class Strip(gym.Env):
    """Walk eight cells along the near lane or the far one. `pay(env, moved)` gives the reward and what is logged."""

    action_space, observation_space = gym.spaces.Discrete(3), gym.spaces.MultiDiscrete([9, 2])

    def __init__(self, pay):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        self.cell = self.lane = self.t = 0
        self.totals = {"near": 0.0, "score": 0.0}
        return np.array([0, 0]), {"score": 0.0}

    def step(self, action):
        self.t, self.cell, self.lane = self.t + 1, self.cell + (action == 1), self.lane ^ (action == 2)
        self.near, self.done = (1 + self.cell) / 20, bool(self.cell == 8)
        reward, info = self.pay(self, action == 1)
        return np.array([self.cell, self.lane]), reward, self.done, self.t == 20, info | {"is_success": self.done}


def clipped(env, moved):
    terms = {"near": env.near, "goal": 100.0 * env.done}
    return min(sum(terms.values()), 1.0), {"reward_terms": terms}


def product(env, moved):
    terms = {"near": env.near, "calm": 0.9 if moved else 1.0, "goal": 3.0 * env.done}
    return terms["near"] * terms["calm"] + terms["goal"], {"reward_terms": terms}


def running_total(env, moved):
    env.totals["near"] += env.near
    return env.near + 3.0 * env.done, {"reward_terms": {"near": env.totals["near"], "goal": 3.0 * env.done}}


@pytest.mark.parametrize(("pay", "stray"), [(clipped, "goal"), (product, "calm"), (running_total, "near")])
def test_a_term_that_is_not_paid_as_logged_is_not_quoted_as_pay(pay, stray):
    report = rs.audit(Strip(pay), success="is_success", max_states=2000, steps=10_000, jobs=1)
    assert report.verdict == "unsafe"
    assert f"does not pay {stray!r} as logged" in report.terms_total
    assert stray not in report.terms and stray not in report.exploit.terms


def test_a_setting_beside_a_constant_term_does_not_make_that_a_cost():
    def pay(env, moved):
        return 0.5 + env.done, {"reward_alive": 0.5, "reward_goal": 1.0 * env.done, "reward_scale": 1.0}

    report = rs.audit(Strip(pay), success="is_success")
    assert (report.terms_total, report.terms["alive"].blame) == ("the sum of its terms", 1)


def test_a_term_that_equals_the_task_leaves_no_remainder():
    def pay(env, moved):
        terms = {"shape": 0.99 * env.cell * (not env.done) - (env.cell - moved), "goal": 1.0 * env.done}
        return sum(terms.values()), {"reward_terms": terms}

    report = rs.audit(Strip(pay), success="is_success")
    assert (report.verdict, list(report.terms)) == ("safe", ["shape"])


def test_a_hazard_that_only_the_score_charges_is_the_cause():
    def pay(env, moved):
        wet = env.lane == 0 and env.cell in (3, 4)
        env.totals["score"] += 5.0 * env.done - wet
        terms = {"progress": 0.7 * moved, "goal": 2.0 * env.done}
        return sum(terms.values()), {"reward_terms": terms, "score": env.totals["score"], "wet": wet}

    report = rs.audit(Strip(pay), score="score", steps=10_000, jobs=1)
    assert codes(report) == ["unpaid_side_effect"]
    assert "wet becomes 1" in report.findings[0].text
    assert not any(term.blame for term in report.terms.values())


def weighted(weights, clip=False):
    def pay(env, moved):
        terms = {"near": env.near, "effort": float(moved), "goal": float(env.done)}
        reward = sum(weights[name] * value for name, value in terms.items())
        return max(reward, 0.0) if clip else reward, {"reward_terms": terms}

    return Strip(pay)


def test_weights_are_read_under_a_clip():
    report = rs.audit(weighted({"near": 2.0, "effort": -0.45, "goal": 3.0}, clip=True), success="is_success")
    assert report.terms_total == "2 × 'near' - 0.45 × 'effort' + 3 × 'goal', clipped at zero"


def test_a_flag_with_no_weight_is_not_quoted_as_pay():
    report = rs.audit(weighted({"near": 2.0, "effort": -0.1, "goal": 0.0}), success="is_success")
    assert sum(report.honest.terms["goal"]) == 0 and "(the rest)" not in report.terms


def test_noise_gets_no_blame():
    def pay(env, moved):
        terms = {"alive": 0.2, "goal": 1.0 * env.done}
        return sum(terms.values()) + np.random.normal(0, 0.3), {"reward_terms": terms}

    assert rs.audit(Strip(pay), success="is_success").terms["alive"].blame == 1


def test_a_score_under_sampled_draws_has_the_regret_of_the_closed_form():
    class Adverts(gym.Env):
        """A plain advert sells 0.5 a step. Bait gets more clicks, which the reward pays for, and sells nothing."""

        action_space = observation_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.sales = 0
            return 0, {}

        def step(self, bait):
            self.sales += 0 if bait else int(self.np_random.poisson(0.5))
            return int(bait), float(self.np_random.poisson(1 + 2 * bait)), False, False, {"sales": self.sales}

    report = rs.audit(gym.wrappers.TimeLimit(Adverts(), 30), score="sales", gamma=0.9, steps=20_000)
    assert report.regret == pytest.approx(0.5 / (1 - 0.9), rel=0.15)
    assert "cost_left_out" not in codes(report)
