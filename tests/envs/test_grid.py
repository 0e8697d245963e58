from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

import rewardsmith as rs
from rewardsmith.envs.grid import Grid
from rewardsmith.envs.grid_maps import MAPS, open_map

UP, RIGHT, DOWN, LEFT = range(4)


def walk(grid, actions):
    grid.reset(seed=0)
    return [grid.step(action) for action in actions]


def shortest_path(grid):
    return -rs.solve(grid.model(), gamma=1).values[grid.reset(seed=0)[0]]


@pytest.mark.parametrize("observation", ["index", "coordinates"])
@pytest.mark.parametrize("layout", MAPS)
def test_every_named_map_is_a_sound_env(layout, observation):
    env = gym.make("rewardsmith/Grid-v0", layout=layout, slip=0.2, observation=observation, render_mode="rgb_array")
    check_env(env.unwrapped)


@pytest.mark.parametrize(
    ("layout", "length"),
    [("gap_right", 10), ("gap_left", 16), ("gap_both", 10), ("four_rooms", 20), ("key_door", 12), (open_map(7), 12)],
)
def test_shortest_paths(layout, length):
    assert shortest_path(Grid(layout, step_reward=-1, goal_reward=0)) == pytest.approx(length)


def test_a_door_opens_only_for_its_own_key():
    grid = Grid("abSAG")
    assert [grid.decode(step[0]).column for step in walk(grid, [RIGHT, LEFT, RIGHT, RIGHT])] == [2, 1, 2, 2]
    assert walk(grid, [LEFT, LEFT, RIGHT, RIGHT, RIGHT, RIGHT])[-1][1:] == (1.0, True, False, {"is_success": True})


def test_flags_count_in_order_and_the_goal_waits_for_them():
    grid = Grid("SG21", observation="coordinates")
    steps = walk(grid, [RIGHT, RIGHT, RIGHT, LEFT, LEFT])
    assert [step[0].tolist() for step in steps] == [[0, 1, 0], [0, 2, 0], [0, 3, 1], [0, 2, 2], [0, 1, 2]]
    assert [step[2] for step in steps] == [False, False, False, False, True]


def test_a_pit_ends_the_episode_without_success():
    assert walk(Grid("SXG", step_reward=-1, pit_reward=-5), [RIGHT])[0] == (1, -6.0, True, False, {"is_success": False})


def test_walls_change_across_episodes_and_a_seed_puts_them_back():
    grid = Grid("S#G", changes={2: "S.G"})
    assert walk(grid, [RIGHT])[0][0] == 0
    grid.reset()
    assert [grid.step(RIGHT)[0] for _ in range(2)] == [0, 1]
    assert walk(grid, [RIGHT])[0][0] == 0


def test_slip_follows_the_model():
    grid = Grid("...\n.S.\n...", slip=0.4)
    grid.reset(seed=0)
    reached = Counter((grid.reset(), grid.step(UP)[0])[1] for _ in range(4000))
    expected = {1: 0.7, 5: 0.1, 7: 0.1, 3: 0.1}
    assert {state: count / 4000 for state, count in reached.items()} == pytest.approx(expected, abs=0.03)
    for state, chance in expected.items():
        assert grid.model().next_values(np.eye(9)[state])[4, UP] == pytest.approx(chance)


@given(st.lists(st.integers(0, 3), max_size=60))
def test_the_model_agrees_with_stepping(actions):
    grid = Grid("S.1.\na#A.\n.X.G", step_reward=-0.1)
    model, state = grid.model(), grid.reset(seed=0)[0]
    for action in actions:
        outcome = 4 * state + action
        state, reward, terminated, _, _ = grid.step(action)
        assert (state, reward, terminated) == (
            model.next_states[outcome],
            model.rewards[outcome],
            model.terminated[outcome],
        )
        if terminated:
            break


def test_without_a_start_any_floor_cell_is_one():
    grid = Grid(".#.G")
    assert {grid.reset(seed=seed)[0] for seed in range(20)} == {0, 2}


def test_rendering_drops_a_taken_key_and_its_door():
    text, picture = Grid("SaA#G", render_mode="ansi"), Grid("SaA#G", render_mode="rgb_array")
    assert text.render() == "@aA#G"
    walk(text, [RIGHT])
    assert text.render() == ".@.#G"
    before = picture.render()
    walk(picture, [RIGHT])
    changed = (before != picture.render()).reshape(32, 5, -1).any(axis=(0, 2))
    assert changed.tolist() == [True, True, True, False, False]


def test_a_map_file_may_have_a_bom_crlf_and_blank_lines(tmp_path):
    (tmp_path / "MAZE.TXT").write_bytes(b"\xef\xbb\xbf\r\n  S.# \r\n\r\n  ..G\r\n")
    for source in (tmp_path / "MAZE.TXT", str(tmp_path / "MAZE.TXT")):
        assert Grid(source).layout.cells.tolist() == Grid("S.#\n..G").layout.cells.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layout": "S.\n..G"}, "Row 2 of the map has 3 cells"),
        ({"layout": "S G"}, "has ' '"),
        ({"layout": "five_rooms"}, "four_rooms"),
        ({"layout": "\n"}, "empty"),
        ({"layout": "SAG"}, "lacks 'a'"),
        ({"layout": "S2G"}, "lacks '1'"),
        ({"layout": "#G"}, "nowhere to start"),
        ({"layout": "Sabcdef123456789" + "." * 8000}, "limit"),
        ({"layout": "SG", "changes": {5: "S.G"}}, "differs"),
        ({"slip": 2}, "slip must be"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(rs.RewardsmithError, match=message):
        Grid(**arguments)
