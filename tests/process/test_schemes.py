import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rewardsmith as rs
from rewardsmith.process import SCHEMES, credit

SCORE = st.floats(-100, 100)
SCORES = st.lists(SCORE, min_size=1, max_size=12)
RESISTANT = [name for name, scheme in SCHEMES.items() if scheme.resists_padding]


def close(value):
    return pytest.approx(value, abs=1e-9)


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        ("min", [0.8, -0.6, 0, 0]),
        ("clip", [0, -0.3, 0, -0.1]),
        ("delta", [0.6, -0.7, 0.9, 0]),
        ("clip-delta", [0.3, -0.3, 0, 0]),
        ("potential", [0.8, -0.6, 0.7, -0.9]),
        ("sum", [0.8, 0.2, 0.9, 0.4]),
        ("mean", [0.2, 0.05, 0.225, 0.1]),
    ],
)
def test_worked_example(scheme, expected):
    assert credit([0.8, 0.2, 0.9, 0.4], scheme).tolist() == close(expected)
    assert credit([], scheme).shape == (0,)
    assert credit([0.3], scheme).shape == (1,)


@pytest.mark.parametrize("arguments", [(), *[(name,) for name in RESISTANT]])
@given(scores=SCORES, data=st.data())
def test_inserting_or_repeating_never_raises_the_total(arguments, scores, data):
    padded = list(scores)
    for extra in data.draw(st.lists(SCORE | st.sampled_from(scores), min_size=1)):
        padded.insert(data.draw(st.integers(0, len(padded))), extra)
    assert credit(padded, *arguments).sum() <= credit(scores, *arguments).sum() + 1e-9


@pytest.mark.parametrize("scheme", [name for name in SCHEMES if name not in RESISTANT])
def test_the_other_schemes_can_be_padded(scheme):
    assert credit([0.9, 0.2, 0.3], scheme).sum() > credit([0.2, 0.3], scheme).sum() + 0.1


@given(SCORES)
def test_min_has_paid_the_lowest_score_so_far_after_every_step(scores):
    assert credit(scores).cumsum().tolist() == close([min(scores[: k + 1]) for k in range(len(scores))])


@given(SCORES, SCORE, SCORE)
def test_min_never_pays_a_step_for_being_worse(scores, one, other):
    assert credit([*scores, min(one, other)])[-1] <= credit([*scores, max(one, other)])[-1]


@given(SCORES, SCORE)
def test_clip_only_charges_for_steps_under_the_threshold(scores, threshold):
    rewards = credit(scores, "clip", threshold=threshold)
    assert (rewards <= 0).all()
    assert ((rewards < 0) == (np.array(scores) < threshold)).all()


@given(SCORES, SCORE)
def test_delta_leaves_each_step_its_own_score_to_go(scores, threshold):
    clipped = [min(score - threshold, 0) for score in scores]
    for scheme, own in (("delta", scores), ("clip-delta", clipped)):
        to_go = credit(scores, scheme, threshold=threshold)[::-1].cumsum()[::-1]
        assert to_go.tolist() == close([*own[:-1], 0])


@given(SCORES)
def test_potential_totals_zero(scores):
    assert credit(scores, "potential").cumsum().tolist() == close([*scores[:-1], 0])


@given(SCORES)
def test_sum_and_mean_total_what_they_say(scores):
    assert credit(scores, "sum").sum() == close(sum(scores))
    assert min(scores) - 1e-9 <= credit(scores, "mean").sum() <= max(scores) + 1e-9


def test_tensors_are_read_and_arrays_are_not_shared():
    import torch

    assert credit(torch.tensor([0.5, 0.25], dtype=torch.bfloat16, requires_grad=True)).tolist() == [0.5, -0.25]
    scores = np.ones(2)
    assert not np.shares_memory(credit(scores, "sum"), scores)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.1, np.nan],), "entry 1 is nan"),
        (([[0.1], [0.2, 0.3]],), "one flat list"),
        ((0.5,), "one flat list"),
        (([0.1], "max"), "'clip-delta'"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(rs.RewardsmithError, match=message):
        credit(*arguments)
