import numpy as np
import pytest

import rewardsmith as rs
from rewardsmith.envs import Grid
from rewardsmith.tabular.learners import QLearning

FAMILY = [Grid("S" + "." * length + "G").model() for length in (10, 14)]
QUICK = {"steps": 600, "seeds": 2, "fresh_seeds": 3}


def rightwards(pay):
    return lambda obs, action, next_obs: pay * (next_obs - obs) - 0.5


def test_the_winner_is_scored_on_fresh_seeds_by_the_envs_own_reward():
    result = rs.search_rewards(FAMILY, rightwards, {"pay": [-1, 1]}, add_fitness=True, **QUICK)

    def fitness(seeds, *terms):
        lives = (QLearning(FAMILY[seed % 2], *terms, seed=seed).learn(600) for seed in seeds)
        return np.mean([life.lifetime_return for life in lives])

    assert [parameters for parameters, _ in result.ranking] == [{"pay": 1}, None, {"pay": -1}]
    assert result.ranking[0][1] == pytest.approx(fitness(range(4), rs.Bonus(rightwards(1))))
    assert result.fitness.estimate == pytest.approx(fitness(range(4, 10), rs.Bonus(rightwards(1))))
    assert result.baseline.estimate == pytest.approx(fitness(range(4, 10)))
    assert result.gain.low > 0 and "{'pay': 1}" in repr(result)


def test_a_candidate_replaces_fitness_which_wins_if_nothing_is_better():
    result = rs.search_rewards(Grid("S..G"), lambda pay: lambda obs, action, next_obs: pay, [{"pay": 0}], **QUICK)
    assert result.best is None and result.gain.estimate == 0
    assert result.ranking[1][1] < result.ranking[0][1] / 3


def test_a_search_resumes_from_its_folder(tmp_path):
    first = rs.search_rewards(FAMILY, rightwards, {"pay": [-1, 1]}, output=tmp_path, **QUICK)
    saved = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*seed*")}
    again = rs.search_rewards(FAMILY, rightwards, {"pay": [-1, 1]}, output=tmp_path, **QUICK)
    assert again.ranking == first.ranking and again.fitness == first.fitness
    assert saved and all(path.stat().st_mtime_ns == time for path, time in saved.items())


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"pay": 1}, "values to try"),
        ({"pay": []}, "values to try"),
        ({"cost": [1]}, "cost"),
        (dict.fromkeys("abc", range(99)), "limit"),
    ],
)
def test_a_faulty_grid_is_named(grid, message):
    with pytest.raises(rs.RewardsmithError, match=message):
        rs.search_rewards(FAMILY, rightwards, grid)


def test_a_huge_range_is_refused_without_being_listed():
    with pytest.raises(rs.RewardsmithError, match="limit of 100,000"):
        rs.search_rewards(["FrozenLake-v1"], lambda cost: None, {"cost": range(10**12)})
