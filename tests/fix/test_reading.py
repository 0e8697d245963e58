"""A fix reads each term as it is paid, whatever its name or sign."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rewardsmith as rs
from rewardsmith.audit.task.terms import fit_total
from rewardsmith.core.transitions import Transitions
from rewardsmith.fix.api import subject_of
from rewardsmith.fix.drafting.roles import Situation
from rewardsmith.fix.ledger import LoggedEpisode, TermLedger
from rewardsmith.fix.paying.reward import EditedReward
from rewardsmith.fix.subjects.anatomy import anatomy_of
from tests.audit.checks import codes
from tests.fix.worlds import dock, pasted, rewards, some_actions


class Relogged(gym.Wrapper):
    """Pays the same, but logs the effort under another name, or times a factor."""

    def __init__(self, name="effort", factor=1.0, **options):
        super().__init__(dock(prefix=None, **options))
        self.name, self.factor = name, factor

    def step(self, action):
        *rest, info = self.env.step(action)
        info["reward_terms"][self.name] = self.factor * info["reward_terms"].pop("effort")
        return *rest, info


def fixed(make, **task):
    return rs.fix(rs.audit(make, **(task or {"success": "is_success"})))


def assert_pays_like(fix, make, plain, make_plain):
    actions = some_actions(make())
    wanted = rewards(plain.wrap(make_plain()), actions)
    assert rewards(fix.wrap(make()), actions) == pytest.approx(wanted)
    assert rewards(pasted(fix.code, make()), actions) == pytest.approx(wanted)


@pytest.mark.parametrize("name", ["action", "obs", "info['is_success']"])
def test_a_terms_name_changes_nothing(name):
    make = partial(Relogged, name)
    fix, plain = fixed(make), fixed(Relogged)
    assert fix.honest.terms[name] == plain.honest.terms["effort"]
    assert_pays_like(fix, make, plain, Relogged)


@pytest.mark.parametrize("options", [{"dt": 0.05}, {"weights": {"arrive": 2.0, "effort": -1.0}}])
def test_a_cost_that_is_logged_as_its_size_is_a_cost(options):
    make, make_plain = partial(Relogged, factor=-1.0, **options), partial(Relogged, **options)
    fix, plain = fixed(make, task_terms=["arrive"]), fixed(make_plain, task_terms=["arrive"])
    assert fix.before.terms_total.endswith("with 'effort' subtracted")
    assert fix.before.honest.terms == plain.before.honest.terms
    assert_pays_like(fix, make, plain, make_plain)


@pytest.mark.parametrize("factor", [-2.0, 3.0])
def test_a_term_that_is_logged_before_its_weight_is_read_as_paid(factor):
    make = partial(Relogged, factor=factor)
    fix, plain = fixed(make), fixed(Relogged)
    assert fix.honest.terms["effort"] == pytest.approx(plain.honest.terms["effort"])
    assert_pays_like(fix, make, plain, Relogged)


class Mislogged(Relogged):
    def step(self, action):
        obs, *rest, info = super().step(action)
        info["reward_terms"]["effort"] *= 3 + 0.1 * np.sin(np.sum(obs))
        return obs, *rest, info


def test_a_term_that_is_not_paid_as_logged_is_left_in_the_rest():
    fix, plain = fixed(Mislogged), fixed(Relogged)
    assert set(fix.honest.terms) == set(plain.honest.terms) - {"effort"} | {"(the rest)"}
    assert fix.honest.terms["(the rest)"] == pytest.approx(plain.honest.terms["effort"])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([1, -1]), min_size=1, max_size=8), st.sampled_from([1.0, 0.02]))
def test_any_signs_are_read(signs, scale):
    sizes = np.random.default_rng(0).random((len(signs), 30))
    terms = {str(number): row for number, row in enumerate(sizes)}
    total = fit_total(terms, scale * (signs @ sizes))
    assert [total.factor(name) for name in terms] == pytest.approx(scale * np.array(signs))
    assert fit_total(terms, scale * (signs @ sizes) + np.arange(30) / 30) is None


def test_a_timeout_penalty_beside_a_potential_is_not_called_a_zeroed_potential():
    bonus = {
        "potential": rs.Potential(lambda cell: 0.1 * cell, gamma=0.99),
        "late": lambda obs, action, next_obs, truncated: -1.0 * truncated,
    }
    found = codes(rs.audit(partial(dock, weights={"arrive": 2.0}), bonus=bonus))
    assert "reward_changes_at_truncation" in found and "potential_zeroed_at_truncation" not in found


def test_a_preview_names_the_clip():
    preview = rs.preview(partial(dock, weights={"arrive": 2.0, "effort": -0.25}, clipped=True))
    assert set(preview.terms) == {"arrive", "effort", "(the clip at zero)"}


def scored(levels, ends=False, **known):
    """Return an episode whose task is the rise of a score."""
    task, places = np.diff(levels), np.array(levels, float)[:, None]
    last = np.arange(len(task)) == len(task) - 1
    steps = Transitions(
        obs=places[:-1],
        action=np.zeros(len(task)),
        next_obs=places[1:],
        reward=np.exp(places[1:, 0]),
        terminated=last & ends,
        truncated=last & (not ends),
        envs=np.zeros(len(task), np.intp),
        infos=[{}] * len(task),
    )
    return LoggedEpisode(0, steps, task, **known)


def test_a_late_drift_in_a_score_does_not_go_on_for_ever():
    wander = [0.0, *[0.1, 0.0] * 14, *np.linspace(0, 0.5, 12)]
    episodes = [scored(wander, beyond=0.0), scored([0, 0.5, 1], ends=True)]
    ledger = TermLedger(episodes, anatomy_of(episodes, EditedReward(()), {}), tolerance=0.2)
    assert ledger.task_returns[0] == pytest.approx(ledger.returns(ledger.task * ledger.real)[0], abs=0.05)
    assert [side.tolist() for side in ledger.rankings[0]] == [[1], [0]]


class Scored(gym.Wrapper):
    def step(self, action):
        cell, *rest, info = self.env.step(action)
        return cell, *rest, info | {"cells": cell - 1}


def test_under_a_score_the_goal_is_no_failure():
    report = rs.audit(lambda: Scored(dock()), score="cells")
    situation = Situation(subject_of(report).ledger())
    assert situation.failures.any() and not situation.failures[situation.good].any()
    assert rs.fix(report).report.verdict == "safe"
