"""Slopes that are fitted to tries of a plan, against those of a linear system, which are known."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardsmith.audit.engines.search.slopes import Try, climbed, slopes_of

GAMMA, WINDOW, STATES, JOINTS = 0.9, 12, 4, 3


class Linear:
    """Each step pays for the state that it leads to, less `effort` times the action's square."""

    def __init__(self, seed, effort=0.0):
        self.random, self.effort = np.random.default_rng(seed), effort
        self.drift = 0.9 * np.linalg.qr(self.random.normal(size=(STATES, STATES)))[0]
        self.push, self.price = self.random.normal(size=(STATES, JOINTS)), self.random.normal(size=STATES)

    def attempt(self, plan, length=WINDOW):
        states = [np.zeros(STATES)]
        for action in plan[:length]:
            states.append(self.drift @ states[-1] + self.push @ action)
        pay = np.array(states[1:]) @ self.price - self.effort * (plan[:length] ** 2).sum(axis=1)
        return Try(plan, pay @ GAMMA ** np.arange(length), np.array(states[:-1]), pay)

    def noise(self, count):
        return 0.75 * self.random.normal(size=(count, WINDOW, JOINTS))

    def slopes(self):
        worth, found = np.zeros(STATES), []
        for _ in range(WINDOW):
            worth = self.price + GAMMA * self.drift.T @ worth
            found.insert(0, self.push.T @ worth)
        return np.array(found)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_fewer_tries_than_numbers_in_the_plan_give_its_slopes(seed):
    system = Linear(seed)
    fitted, true = slopes_of([system.attempt(plan) for plan in system.noise(30)], GAMMA), system.slopes()
    assert np.linalg.norm(fitted - true) < 0.25 * np.linalg.norm(true)


def test_steps_that_no_try_reaches_have_no_slope():
    system = Linear(0)
    fitted = slopes_of([system.attempt(plan, 3 + row % 3) for row, plan in enumerate(system.noise(30))], GAMMA)
    assert fitted[:5].all()
    assert not fitted[5:].any()


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_a_climb_comes_near_the_best_plan(seed):
    system = Linear(seed, effort=0.5)
    best = system.attempt(system.slopes().clip(-1, 1))
    plan = climbed(np.zeros((WINDOW, JOINTS)), system.attempt, system.noise, 130, GAMMA)
    assert 0.9 * best.value < system.attempt(plan).value <= best.value
