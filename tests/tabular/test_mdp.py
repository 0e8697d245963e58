import dataclasses
import pickle

import numpy as np
import pytest
from scipy import sparse

import rewardsmith as rs
from tests.tabular.models import corridor, iterate_q, random_tables

TABLES = random_tables(np.random.default_rng(0), states=6, actions=2, terminals=1)


def changed(table, index, value):
    table = table.copy()
    table[index] = value
    return table


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, sparse.coo_array, sparse.lil_array])
def test_every_matrix_form_gives_one_model(convert):
    mdp = rs.MDP.from_arrays(convert(TABLES.P.reshape(12, 6)), TABLES.R.tolist(), np.flatnonzero(TABLES.terminal))
    np.testing.assert_allclose(rs.solve(mdp, 0.9).q, iterate_q(TABLES, 0.9), atol=1e-9)


def test_single_precision_rows_are_rescaled():
    mdp = rs.MDP.from_arrays(TABLES.P.astype(np.float32), np.ones((6, 2)))
    np.testing.assert_allclose(rs.solve(mdp, 0.9999).values, 1e4, rtol=1e-10)


def test_the_callers_tables_are_neither_changed_nor_kept():
    P, R = sparse.csr_array(TABLES.P.reshape(12, 6)), TABLES.R.copy()
    mdp = rs.MDP.from_arrays(P, R, TABLES.terminal)
    assert (P.toarray().ravel() == TABLES.P.ravel()).all() and (R == TABLES.R).all()
    P.data[:], R[:] = 0, 0
    np.testing.assert_allclose(rs.solve(mdp, 0.9).q, iterate_q(TABLES, 0.9), atol=1e-9)


def test_terminal_rows_may_be_empty_and_never_pay():
    mdp = rs.MDP.from_arrays([[[0, 1]], [[0, 0]]], [[2], [7]], terminal=[1])
    assert mdp.start.tolist() == [1, 0]
    assert rs.solve(mdp).values.tolist() == [2, 0]
    assert rs.solve(mdp.with_rewards([3, 3])).values.tolist() == [3, 0]


def test_rewards_may_depend_on_the_next_state():
    R = np.random.default_rng(1).normal(size=(6, 2, 6))
    np.testing.assert_allclose(rs.MDP.from_arrays(TABLES.P, R).expected_rewards, (TABLES.P * R).sum(axis=2))


def test_new_rewards_leave_the_first_model_alone():
    mdp = TABLES.mdp
    before = rs.solve(mdp, 0.9).q
    np.testing.assert_allclose(rs.solve(mdp.with_rewards(2 * mdp.rewards), 0.9).q, 2 * before, atol=1e-9)
    np.testing.assert_allclose(rs.solve(mdp, 0.9).q, before, atol=1e-9)


def test_a_model_survives_being_sent_to_a_worker():
    mdp = TABLES.mdp
    rs.solve(mdp)
    copied = pickle.loads(pickle.dumps(mdp))
    np.testing.assert_allclose(copied.expectation(copied.rewards), TABLES.rewards())
    np.testing.assert_allclose(rs.solve(copied, 0.9).q, iterate_q(TABLES, 0.9), atol=1e-9)


def test_new_dynamics_are_analysed_afresh():
    mdp = corridor().mdp
    rs.solve(mdp)
    ending = dataclasses.replace(mdp, terminated=np.ones(12))
    np.testing.assert_array_equal(rs.solve(ending).q, mdp.expected_rewards)


def test_outcomes_may_repeat_a_state_or_be_impossible():
    mdp = rs.MDP(1, [0, 4], [0, 0, 0, 0], [0.25, 0.25, 0.5, 0], [1, 3, 10, 99], [0, 0, 1, 0], [1])
    assert rs.solve(mdp, 1).values.tolist() == [12]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"P": TABLES.P.transpose(1, 0, 2)}, "transpose"),
        ({"P": [[[1], [1, 0]]]}, "rectangular"),
        ({"P": np.zeros((0, 2, 0))}, "P has shape"),
        ({"P": changed(TABLES.P, (4, 1), 0.1)}, "sums to 0.6 at state 4, action 1"),
        ({"P": changed(TABLES.P, (4, 1), 0)}, "state 4, action 1"),
        ({"P": changed(TABLES.P, (3, 0), [2, -1, 0, 0, 0, 0])}, "state 3, action 0 has a negative"),
        ({"P": changed(TABLES.P, (2, 1, 0), np.nan)}, "nan at state 2, action 1"),
        ({"R": TABLES.R.T}, r"R has shape \(2, 6\)"),
        ({"R": changed(TABLES.R, (5, 0), np.inf)}, "inf at state 5, action 0"),
        ({"terminal": [6]}, "state 6"),
        ({"terminal": [0, 0, 0, 0, 0, 1]}, "astype"),
        ({"start": np.ones(6)}, "start sums to 6"),
        ({"start": -1}, "state -1"),
    ],
)
def test_bad_tables_are_named(arguments, message):
    with pytest.raises(rs.RewardsmithError, match=message):
        rs.MDP.from_arrays(**{"P": TABLES.P, "R": TABLES.R, **arguments})


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("next_states", changed(np.zeros(12), 7, 6), "state 3, action 1 leads outside"),
        ("rewards", changed(np.zeros(12), 4, np.nan), "state 2, action 0 has a NaN"),
        ("terminated", np.zeros(11), "terminated has shape"),
        ("offsets", np.arange(12), "13 entries"),
    ],
)
def test_bad_outcome_lists_are_named(field, value, message):
    with pytest.raises(rs.RewardsmithError, match=message):
        dataclasses.replace(corridor().mdp, **{field: value})
