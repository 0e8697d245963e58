import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import rewardsmith as rs
from rewardsmith.audit.engines.exact import engine
from tests.audit.checks import assert_replays, case, codes

UNSAFE = {
    "clipped_cliff_tie": ("detour", "clipping"),
    "closer_bonus_loop": ("loop", "one_sided_progress"),
    "distance_cost_suicide": ("quit", "living_cost"),
    "hover_exp_distance": ("stall", "living_bonus"),
    "normalised_parking": ("stall", "living_bonus"),
    "pbrs_missing_gamma": ("quit", "missing_gamma"),
    "pbrs_zero_on_truncation": ("stall", "potential_zeroed_at_truncation"),
    "taxi_pickup_farm": ("loop", "repeatable_event"),
}


@pytest.mark.parametrize("name", UNSAFE)
def test_an_unsafe_case_is_shown_explained_and_repaired(name):
    arguments = case(name)
    report = rs.audit(**arguments)
    assert_replays(report, arguments["env"], arguments["task"])
    assert (report.kind, *codes(report)) == UNSAFE[name]
    assert 0 <= report.safe_weight < 1
    assert report.repaired.verdict == "safe"


def test_idle_pay_is_proved_to_be_a_potential():
    report = rs.audit(**case("safe_pbrs_idle_pay"))
    assert (report.verdict, report.regret, report.safe_weight, codes(report)) == (
        "safe",
        0,
        np.inf,
        ["potential_based"],
    )
    assert report.distances == pytest.approx({"epic": 0, "starc": 0}, abs=1e-6)


def test_a_key_bonus_paid_once_is_safe(monkeypatch):
    for effort in ("_FIRST_EFFORT", "_FULL_EFFORT"):  # a few layouts, to keep the test quick
        monkeypatch.setattr(engine, effort, 10_000)
    report = rs.audit(case("safe_doorkey_once")["env"], seconds=600)
    assert report.verdict == "safe"
    assert "layouts" in report.coverage


def test_zeroing_at_truncation_is_right_if_the_limit_is_the_end():
    assert rs.audit(**case("pbrs_zero_on_truncation"), time_limit="end").verdict == "safe"


def test_harmless_zeroing_at_truncation_is_named_and_never_safe():
    zeroed = rs.Potential(lambda cell: 0.01 * cell, gamma=0.99, time_limit="end")
    report = rs.audit(gym.make("FrozenLake-v1", is_slippery=False), bonus=zeroed)
    assert (report.verdict, codes(report)) == ("unrefuted", ["potential_zeroed_at_truncation"])


def test_a_potential_kept_at_termination_is_named():
    phi = [5.0 - cell % 4 - cell // 4 for cell in range(16)]
    report = rs.audit(gym.make("FrozenLake-v1", is_slippery=False), bonus=lambda s, a, n: 0.99 * phi[n] - phi[s])
    assert codes(report) == ["potential_kept_at_termination"]


def test_the_taxi_cycle_and_its_pay():
    report = rs.audit(case("taxi_pickup_farm")["env"])
    cycle = report.cycle
    lap = report.exploit.actions[cycle.start : cycle.start + cycle.length]
    assert sorted(report.action_names[action] for action in lap) == ["dropoff", "pickup"]
    assert (cycle.shaped_reward, cycle.task_reward) == (9, -2)
    assert "all 300 starts" in report.coverage


def test_entropy_is_a_living_reward_for_a_soft_learner():
    lake = gym.make("FrozenLake-v1", is_slippery=False)
    # Wandering earns about log(4) / beta a step, against a goal that pays 1 once.
    hot = rs.audit(lake, beta=10)
    assert (hot.verdict, codes(hot)) == ("unsafe", ["entropy_bonus"])
    assert rs.audit(lake, beta=1000).verdict == "safe"


def test_shaping_with_another_discount_is_named():
    shaping = rs.Potential(lambda cell: cell // 4 + cell % 4 - 6, gamma=0.9)
    assert codes(rs.audit(gym.make("FrozenLake-v1", is_slippery=False), bonus=shaping)) == ["wrong_gamma"]


def test_undiscounted_shortest_paths_need_no_time_limit():
    assert rs.audit("CliffWalking-v1", bonus=rs.Potential(float, gamma=1), gamma=1).verdict == "safe"


def test_blackjack_is_sampled_over_its_observations():
    report = rs.audit("Blackjack-v1", bonus="1.5 * action", max_states=1000, steps=10_000)
    assert_replays(report)
    assert (report.engine, report.interval.low > 0) == ("sampled", True)


@pytest.mark.parametrize("cost", [0.001, 0.003, 0.01])
def test_regret_on_a_slippery_lake_agrees_with_value_iteration(cost):
    table = gym.make("FrozenLake8x8-v1").unwrapped.P
    moves, paid = np.zeros((64, 4, 64)), np.zeros((64, 4))
    for state, action in np.ndindex(64, 4):
        for chance, reached, reward, ends in table[state][action]:
            moves[state, action, reached] += chance * (not ends)
            paid[state, action] += chance * reward

    def best(reward, allowed=True):
        q = np.zeros((64, 4))
        for _ in range(3000):
            q = np.where(allowed, reward + 0.99 * moves @ q.max(axis=1), -np.inf)
        return q

    shaped = best(paid - cost)
    worst = -best(-paid, shaped >= shaped.max(axis=1, keepdims=True) - 1e-10)[0].max()
    report = pickle.loads(pickle.dumps(rs.audit("FrozenLake8x8-v1", bonus=rs.Bonus(partial(constant, -cost)))))
    assert report.regret == pytest.approx(best(paid)[0].max() - worst, abs=1e-9)


def constant(value, obs, action, next_obs):
    return value


@pytest.mark.parametrize(("goal_reward", "regret"), [(1, 0.99**77), (2, 2 * 0.99**77)])
def test_a_large_task_env_may_or_may_not_be_the_one_inside(goal_reward, regret):
    def make(**options):
        return gym.make("rewardsmith/Grid-v0", layout=rs.envs.open_map(40), max_episode_steps=200, **options)

    report = rs.audit(
        lambda: gym.wrappers.TransformReward(make(), lambda r: r + 0.1), lambda: make(goal_reward=goal_reward)
    )
    assert report.regret == pytest.approx(regret)
