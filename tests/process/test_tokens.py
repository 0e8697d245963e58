import itertools

import numpy as np
import pytest

import rewardsmith as rs
from rewardsmith.process import Step, credit, token_advantages, token_rewards

STEPS = [Step("a", (0, 1), (0, 2)), Step("b", (2, 3), (3, 4))]


def test_each_reward_lands_on_its_steps_last_token():
    assert token_rewards(STEPS, [0.5, -0.25], length=6, outcome=1).tolist() == [0, 0.5, 0, -0.25, 0, 1]
    assert token_rewards(STEPS, [0.5, -0.25], length=4, outcome=True).tolist() == [0, 0.5, 0, 0.75]


def test_outcomes_alone_give_leave_one_out_advantages():
    assert token_advantages([[0, 0, 1], [0], [0, 1]]).tolist() == [[0.5, 0.5, 0.5], [-1, 0, 0], [0.5, 0.5, 0]]


def test_advantages_give_the_true_gradient_of_the_total():
    """Each token is 1 (a good step) with probability p, or 0 (a poor one). A second 0 ends the completion early."""
    completions = [(0, 0), *(tokens for tokens in itertools.product((0, 1), repeat=3) if tokens[:2] != (0, 0))]
    rewards = {
        tokens: credit([0.2 + 0.1 * k + 0.5 * token for k, token in enumerate(tokens)]) for tokens in completions
    }

    def chance(tokens, p=0.3):
        return np.prod([p if token else 1 - p for token in tokens])

    def value(p):
        return sum(chance(tokens, p) * rewards[tokens].sum() for tokens in completions)

    expected = 0
    for own, other in itertools.product(completions, repeat=2):
        advantages = token_advantages([rewards[own], rewards[other]])[0, : len(own)]
        expected += chance(own) * chance(other) * advantages @ [1 / 0.3 if token else -1 / 0.7 for token in own]
    assert expected == pytest.approx((value(0.3 + 1e-6) - value(0.3 - 1e-6)) / 2e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: token_rewards(STEPS, [1], 6), "2 steps but 1"),
        (lambda: token_rewards(STEPS, [1, 1], 3), "ends at token 4"),
        (lambda: token_rewards([Step("a", (0, 1))], [1], 3), "no token spans"),
        (lambda: token_advantages([[1.0]]), "two or more"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(rs.RewardsmithError, match=message):
        call()
