"""How learners with options choose. A choice that is not available has the value minus infinity."""

import numpy as np

from rewardsmith.tabular.learners.choices import best_action, kernel, uniform


@kernel
def explore_or_exploit(values: np.ndarray, epsilon: float, random: np.ndarray) -> int:
    """Return the best choice or, with chance `epsilon`, any available one."""
    if uniform(random) >= epsilon:
        return best_action(values, random)
    while True:
        choice = int(uniform(random) * len(values))
        if values[choice] > -np.inf:
            return choice
