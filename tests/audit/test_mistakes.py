import sys
import time

import gymnasium as gym
import numpy as np
import pytest

import rewardsmith as rs
from tests.audit.checks import case, codes
from tests.audit.corridors import WAIT, Corridor, audit


class Raises(Corridor):
    def bonus(self, action):
        return {0: 0, 1: 0, 2: 0, 3: 0, 5: 0}[self.cell] if action == WAIT and self.t > 40 else 0


class NotFinite(Corridor):
    def bonus(self, action):
        return np.inf if self.cell == 4 and action == WAIT else 0


class Different(Corridor):
    def move(self, action):
        return 0 if self.shaped and self.cell == 4 and action != 1 else super().move(action)


class Unseeded(Corridor):
    def bonus(self, action):
        return np.random.default_rng().random()


class Exits(Corridor):
    def bonus(self, action):
        sys.exit()


class Hangs(Corridor):
    def bonus(self, action):
        while self.cell == 2:
            time.sleep(0.01)
        return 0


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Raises, r"KeyError: 4, at .*test_mistakes.py, line \d+, in bonus.*reset\(seed=\d+\) and the actions \[.*2\]"),
        (NotFinite, r"reward of (inf|nan).*the actions"),
        (Different, "different dynamics"),
        (Unseeded, "self.np_random"),
        (Exits, "tried to end the process"),
        (Hangs, r"hangs.*in bonus"),
    ],
)
def test_a_faulty_env_is_explained(env, message):
    with pytest.raises(rs.RewardsmithError, match=message):
        audit(env, seconds=8 if env is Hangs else 50)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "nowhere.py:env"}, "no file nowhere.py"),
        ({"env": f"{__file__}:Missing"}, "has no 'Missing'. It defines: Raises"),
        ({"env": "Taxy-v4"}, "Taxy"),
        ({"env": "FrozenLake-v1"}, "Nothing says what the task"),
        ({"env": "CartPole-v1"}, "Nothing says what the task"),
        ({"env": "FrozenLake-v1", "success": "won"}, "never had the key 'won'. Its keys are: prob"),
        ({"env": "Taxi-v4", "bonus": "state + 1"}, "'state', which is not defined"),
        ({"env": "Taxi-v4", "bonus": "1 +"}, "not a Python expression"),
        ({"env": "Taxi-v4", "bonus": "obs[0]"}, "TypeError"),
        ({"env": "Taxi-v4", "bonus": "1", "gamma": 1.5}, "gamma must be"),
        ({"env": "Taxi-v4", "bonus": "1", "time_limit": "never"}, "time_limit must be"),
        ({"env": "Taxi-v4", "task": "Taxi-v4", "success": "won"}, "one of them"),
        ({"env": "Taxi-v4", "task": "FrozenLake-v1"}, "actions are"),
        ({"env": "CliffWalking-v1", "bonus": "2", "gamma": 1}, "TimeLimit"),
    ],
)
def test_a_mistake_in_the_call_is_explained(arguments, message):
    with pytest.raises(rs.RewardsmithError, match=message):
        rs.audit(**arguments)


@pytest.mark.parametrize(
    ("naming", "words"),
    [
        ({"task": case("hover_exp_distance")["task"]}, "the reward of task"),
        ({"success": "success"}, "info['success']"),
        ({"success": lambda obs, info: (obs["agent"] == obs["goal"]).all()}, "success test"),
        ({}, "info['success']"),
    ],
)
def test_each_naming_of_one_task_gives_one_regret(naming, words):
    report = rs.audit(case("hover_exp_distance")["env"], **naming)
    assert report.regret == pytest.approx(0.99**5)
    assert words in report.task


def test_past_the_state_budget_nothing_is_proved():
    report = rs.audit("Taxi-v4", bonus=rs.Potential(float, gamma=0.99), max_states=100, steps=100_000, jobs=1)
    assert (report.verdict, report.engine) == ("unrefuted", "search")
    assert "more than 100 states" in report.coverage


def test_an_interrupt_carries_what_is_known():
    def interrupt(stage, fraction):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as stop:
        rs.audit("Taxi-v4", bonus="1", progress=interrupt)
    assert (stop.value.report.verdict, codes(stop.value.report)) == ("inconclusive", ["interrupted"])


def test_assert_safe():
    lake = gym.make("FrozenLake-v1", is_slippery=False, max_episode_steps=12)
    assert rs.assert_safe(lake, bonus="-0.001", proof=True).verdict == "safe"
    with pytest.raises(AssertionError, match="UNSAFE"):
        rs.assert_safe(lake, bonus="0.1")
    with pytest.raises(AssertionError, match="No behaviour that does the task"):
        rs.assert_safe(lake, success=lambda obs, info: obs > 99, steps=5000, jobs=1)
    with pytest.raises(AssertionError, match="UNREFUTED"):
        rs.assert_safe(
            lake, bonus=lambda obs, action, next_obs: -0.001 - 1e-5 * np.random.normal(), proof=True, steps=5000, jobs=1
        )


def test_a_schedule_is_held_at_its_largest_and_the_users_term_left_alone():
    rising = rs.Bonus(lambda obs, action, next_obs: 0.5, weight=rs.terms.Linear(0, 0.4, 100_000))
    report = rs.audit(lambda: rs.shape(gym.make("FrozenLake-v1", is_slippery=False), rising))
    assert (report.verdict, report.engine, codes(report)[-1]) == ("unsafe", "exact", "schedule_held")
    assert report.safe_weight == pytest.approx(1 / (0.2 * 99))
    assert "unseeded_generator" not in codes(report)
    assert callable(rising.weight)


def test_a_scheduled_sum_is_held_too():
    halves = [rs.Bonus(lambda obs, action, next_obs: 0.25) for _ in range(2)]
    rising = rs.terms.Sum(halves, weight=rs.terms.Linear(0, 0.4, 100_000))
    report = rs.audit(gym.make("FrozenLake-v1", is_slippery=False), bonus=rising)
    assert report.safe_weight == pytest.approx(1 / (0.2 * 99))


@pytest.mark.parametrize(("bonus", "noted"), [("-0.001", True), ("-0.001 - (next_obs in (5, 7, 11, 12))", False)])
def test_a_step_cost_beside_a_free_way_out_is_noted(bonus, noted):
    report = rs.audit(gym.make("FrozenLake-v1", is_slippery=False), bonus=bonus)
    assert (report.verdict, "tempts_to_quit" in codes(report)) == ("safe", noted)


def test_a_faulty_success_test_is_not_blamed_on_the_env():
    with pytest.raises(rs.RewardsmithError, match="The success test raised KeyError: 'landed'"):
        rs.audit("CartPole-v1", success=lambda obs, info: info["landed"])
