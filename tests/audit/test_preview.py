import json
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rewardsmith as rs
from tests.audit.checks import discounted_return
from tests.sim.test_protocol import Line


def lake():
    return gym.make("FrozenLake-v1", is_slippery=False)


def test_a_finite_env_gets_its_shortest_path():
    episode = rs.preview(lake, gamma=0.9).episode
    assert (len(episode.actions), episode.terminated) == (6, True)
    assert episode.shaped_return == pytest.approx(0.9**5) == discounted_return(lake(), episode, 0.9)


def test_the_behaviour_is_the_best_for_the_reward_with_its_bonus():
    preview = rs.preview(lake, gamma=0.9, bonus={"left": "0.5 * (action == 0)"})
    assert preview.episode.actions == [0] * 100
    assert preview.terms["left"].discounted == pytest.approx(5 * (1 - 0.9**100))
    assert "still going after 100 steps" in str(preview)


def test_the_parts_add_up_to_the_return_and_a_cost_is_negative():
    preview = rs.preview(lake, gamma=0.9, bonus={"time": "-0.01"})
    cost = 0.01 * (1 - 0.9**6) / 0.1
    assert list(preview.terms) == ["(the env's reward)", "time"]
    assert preview.terms["time"].share == pytest.approx(-cost / (cost + 0.9**5))
    assert sum(part.discounted for part in preview.terms.values()) == pytest.approx(preview.episode.shaped_return)


def test_a_simulator_hovers_where_it_is_paid_most():
    preview = rs.preview(Line(), gamma=0.95, steps=30_000, jobs=1)
    assert not preview.episode.terminated
    assert preview.terms["near"].share == 1
    assert np.median(preview.episode.terms["near"]) > 0.18


def test_the_planner_makes_a_cheetah_run_and_steps_fix_the_result():
    def cheetah():
        return gym.make("HalfCheetah-v5", max_episode_steps=30)

    first, second = (rs.preview(cheetah, time_limit="end", steps=8000, jobs=jobs) for jobs in (1, 2))
    assert first.episode.shaped_rewards == second.episode.shaped_rewards
    assert discounted_return(cheetah(), first.episode, 0.99) == pytest.approx(first.episode.shaped_return)
    assert first.terms["forward"].discounted > 15  # random play earns about 0
    assert first.terms["ctrl"].share < 0


def test_it_saves_loads_pickles_and_draws(tmp_path):
    preview = rs.preview(lake, bonus={"<time>": "-0.01"})
    preview.save(tmp_path / "preview.json")
    for copy in (rs.load(tmp_path / "preview.json"), pickle.loads(pickle.dumps(preview))):
        assert copy == preview
        assert str(copy) == str(preview)
    page = preview.to_html()
    assert "image/webp" in page
    assert "&lt;time&gt;" in page


def test_a_saved_preview_opens():
    preview = rs.load(Path(__file__).parents[1] / "fixtures" / "preview_v1.json")
    assert preview.terms["time"].discounted == pytest.approx(-0.01 * (1 - 0.99**6) / 0.01)
    assert "Each term over time" in preview.to_html()


def test_the_command_and_the_offer_of_it(cli):
    outcome = cli("preview", "CliffWalking-v1", "--json")
    assert (outcome.code, len(json.loads(outcome.out)["episode"]["actions"])) == (0, 13)
    assert "rewardsmith preview" in cli("audit", "CliffWalking-v1").err


def test_a_switch_that_only_one_step_flips_is_in_the_quick_model():
    class Switch(gym.Env):
        action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Discrete(200)

        def __init__(self, place):
            self.place = place

        def reset(self, *, seed=None, options=None):
            self.cell, self.is_on = 0, False
            return self.cell, {}

        def step(self, action):
            self.is_on ^= action == 0 and self.cell == self.place
            self.cell = min(self.cell + action, 99)
            return self.cell, float(self.is_on), False, False, {}

    for place in range(96, 99):  # past where random play gets, and at each phase of the occasional check
        preview = rs.preview(gym.wrappers.TimeLimit(Switch(place), 120), jobs=1, steps=1000)
        assert preview.episode.actions[: place + 1] == [1] * place + [0]
        assert preview.coverage.startswith("The best policy of a model")
