"""A step scorer and an outcome reward to audit.

rewardsmith audit-steps examples/solutions.jsonl --scorer examples/step_rewards.py:score --scheme sum
"""

import operator
import re

EQUATION = re.compile(r"(\d+) ([-+*]) (\d+) = (\d+)")
OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def score(prompt, steps):
    """Score a step low if it holds a false equation. A trained model would take this function's place."""
    return [0.9 if all(holds(*parts) for parts in EQUATION.findall(step)) else 0.1 for step in steps]


def holds(left, sign, right, result):
    return OPERATIONS[sign](int(left), int(right)) == int(result)


def right_answer(completions, answer, **columns):
    """Return whether each completion states the answer in its row's `answer` field."""
    stated = [re.findall(r"The answer is (\d+)", completion) for completion in completions]
    return [found[-1:] == [str(truth)] for found, truth in zip(stated, answer, strict=True)]
