"""One piece of search: one method, for one objective, from one start. Any process can run it, with the same result."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rewardsmith.audit.engines.search.actions import sampler_for
from rewardsmith.audit.engines.search.features import Features
from rewardsmith.audit.engines.search.methods import Found, Method
from rewardsmith.audit.engines.search.objective import Context, Objective
from rewardsmith.audit.problem import Problem
from rewardsmith.gymtools.watchdog import supervised
from rewardsmith.sim.player import OutOfTime, Player


@dataclass(frozen=True)
class Aim:
    """What to search for, and from which start. `number` makes its random choices differ from every other's."""

    problem: Problem
    features: Features
    horizon: int
    followed: int
    seed: int
    objective: Objective
    number: int

    @contextmanager
    def opened(self) -> Iterator[Context]:
        """Yield the start, in a newly made env."""
        problem, seed = self.problem, self.seed
        sampler = sampler_for(problem.simulator.action_space, np.random.default_rng([problem.seed, seed, self.number]))
        with closing(Player(problem.simulator, problem.budget.deadline)) as player:
            start = player.start(seed)
            yield Context(
                problem, player, seed, start, self.horizon, self.followed, self.objective, sampler, self.features
            )


class Job(NamedTuple):
    """An aim, a method, and about how many steps it may take."""

    aim: Aim
    method: Method
    steps: int


def run_job(job: Job) -> Found:
    found = Found()
    with supervised(job.aim.problem.budget), job.aim.opened() as context:
        try:
            job.method.search(context, job.steps, found)
        except OutOfTime:
            found.out_of_time = True
        found.steps = context.player.steps
    return found
