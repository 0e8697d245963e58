import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewardsmith.tabular import epic_distance, starc_distance
from tests.tabular.models import corridor, kinds, policy_values, random_tables, seeds

GAMMA = 0.9


def case(seed, kind):
    rng = np.random.default_rng(seed)
    tables = random_tables(rng, kind, states=8, actions=3)
    return rng, tables, rng.normal(size=(2, *tables.P.shape))


@given(seeds, kinds, st.booleans())
def test_epic_matches_its_definition_on_whole_tables(seed, kind, by_pair):
    _, tables, rewards = case(seed, kind)
    given_rewards = rewards[..., 0] if by_pair else rewards
    canonical = []
    for reward in np.broadcast_to(rewards[..., :1] if by_pair else rewards, rewards.shape):
        means = reward.mean(axis=(1, 2))
        canonical.append((reward + GAMMA * means - means[:, None, None] - GAMMA * means.mean()).ravel())
    covariance = np.cov(canonical, aweights=(tables.P * ~tables.terminal[:, None, None]).ravel())
    correlation = covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
    assert epic_distance(tables.mdp, *given_rewards, GAMMA) == pytest.approx(np.sqrt((1 - correlation) / 2))


@given(seeds, kinds)
def test_starc_matches_its_definition(seed, kind):
    _, tables, rewards = case(seed, kind)
    directions = []
    for reward in (tables.P * rewards).sum(axis=-1):
        values = policy_values(tables, np.full((8, 3), 1 / 3), GAMMA, reward)
        canonical = (reward + GAMMA * tables.moves @ values - values[:, None])[~tables.terminal]
        directions.append(canonical / np.linalg.norm(canonical))
    assert starc_distance(tables.mdp, *rewards, GAMMA) == pytest.approx(np.linalg.norm(np.subtract(*directions)))


@pytest.mark.parametrize(("distance", "largest"), [(epic_distance, 1), (starc_distance, 2)])
@given(seeds, kinds)
def test_shaping_and_scale_count_for_nothing_and_the_negative_is_furthest(distance, largest, seed, kind):
    rng, tables, (table, _) = case(seed, kind)
    potential = rng.normal(0, 10, 8) * ~tables.terminal
    mdp = tables.mdp.with_rewards(table)
    shaped_table = table + GAMMA * potential - potential[:, None, None]
    for reward, shaped in [(table, shaped_table), (mdp.rewards, mdp.shaped(potential, GAMMA).rewards)]:
        assert distance(mdp, reward, 3 * shaped, GAMMA) < 1e-7
        assert distance(mdp, reward, -shaped, GAMMA) == pytest.approx(largest)


def test_only_starc_sees_a_living_bonus_in_a_table():
    tables = corridor(exits=(0, 5))
    assert epic_distance(tables.mdp, tables.R, tables.R + 3) < 1e-12
    assert starc_distance(tables.mdp, tables.R, tables.R + 3) > 0.3


def test_a_reward_that_is_only_shaping_has_no_direction():
    mdp = corridor().mdp
    nothing = np.zeros(12)
    shaping = mdp.with_rewards(nothing).shaped(np.arange(6.0), GAMMA).rewards
    assert np.isnan(epic_distance(mdp, mdp.rewards, shaping, GAMMA))
    assert starc_distance(mdp, mdp.rewards, shaping, GAMMA) == pytest.approx(1)
    assert starc_distance(mdp, nothing, shaping, GAMMA) == 0
