"""Spends more and more on the search, until an exploit holds on several starts or nothing is gained."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import cloudpickle
import joblib
import numpy as np

from rewardsmith.adapters.episode import Trace, play, random_policy, scripted
from rewardsmith.audit.evidence import Evidence, Problem, Steps, Witness
from rewardsmith.audit.search.completion import Outcome, complete, without_luck
from rewardsmith.audit.search.editing import shrink
from rewardsmith.audit.search.honest import read_honest
from rewardsmith.audit.search.jobs import Effort, Job, completed, run_job, simulate
from rewardsmith.audit.search.moves import moves_for
from rewardsmith.audit.search.pool import Pool
from rewardsmith.audit.search.simulator import Objective, Simulator
from rewardsmith.audit.search.view import learn_view
from rewardsmith.audit.subject import SHAPED, TASK
from rewardsmith.core.intervals import Interval, mean_interval

_EFFORTS = (
    Effort(frontier=20_000, repeat=5, policies=10_000, edits=3_000),
    Effort(frontier=50_000, repeat=10, policies=30_000, edits=10_000),
    Effort(frontier=80_000, repeat=2, policies=80_000, edits=20_000),
    Effort(frontier=200_000, repeat=4, policies=150_000, edits=40_000),
    Effort(frontier=400_000, repeat=3, policies=300_000, edits=80_000),
)
_ORDER = (0, 1, 0, 0, 2, 0, 0)  # which start each round of search goes to
_ROUNDS_AT_LEAST = 5
_NEAR_MISS = 3  # an exploit that would pay at this weight is worth the whole effort
_CLEAR = 3  # a regret of this many thresholds counts from one start alone
_STARTS, _STOCHASTIC_STARTS = 3, 5
_FIRST_LOOK = 3000
_LONGEST = 2000
_WORTH_LOOKING = 0.02  # the discount beyond which the search does not plan
_TASK = Objective(TASK)


@dataclass
class SearchEvidence(Evidence):
    """What the pools of behaviours show."""

    pools: list[Pool] = field(default_factory=list)
    random_play: list[Trace] = field(default_factory=list)

    def steps(self) -> Steps | None:
        if not self.pools:
            return None
        traces = [*(outcome.run.trace for pool in self.pools for outcome in pool.outcomes), *self.random_play]
        firsts = np.cumsum([0, *(len(trace.observations) for trace in traces)])
        source = np.concatenate(
            [first + np.arange(len(trace.actions)) for first, trace in zip(firsts, traces, strict=False)]
        )
        lasts = np.cumsum([len(trace.actions) for trace in traces]) - 1
        terminated, usual = np.zeros(len(source), bool), np.ones(len(source), bool)
        terminated[lasts] = usual[lasts] = [trace.terminated for trace in traces]
        rewards = np.array([step for trace in traces for step in trace.rewards])
        observations = [obs for trace in traces for obs in trace.observations]
        values = np.concatenate([_task_values(pool) for pool in self.pools])
        return Steps(observations, source[usual], source[usual] + 1, terminated[usual], rewards[usual], values, False)

    def safe_weight(self, bonus: np.ndarray) -> float:
        return min((pool.safe_weight(bonus) for pool in self.pools), default=math.inf)

    def regret_at(self, weight: float) -> float:
        return float(np.mean([pool.regret_at(weight) for pool in self.pools]))


def run_search(problem: Problem, evidence: SearchEvidence, reason: str, honest: Any, jobs: int) -> None:
    """Fill in `evidence`, which holds what is known if the audit is interrupted."""
    with joblib.Parallel(n_jobs=min(jobs, 2) if _can_travel(problem) else 1) as parallel:
        _Search(problem, evidence, reason, honest, parallel).run()


class _Search:
    def __init__(self, problem: Problem, evidence: SearchEvidence, reason: str, honest: Any, parallel: Any) -> None:
        self.budget = problem.budget.until(0.85)
        self.problem = replace(problem, budget=replace(problem.budget, progress=None))
        self.evidence, self.reason, self.parallel, self.steps = evidence, reason, parallel, 0
        subject = problem.recipe()
        subject.fresh_resets = problem.traits.fresh_resets
        self.space = subject.env.action_space
        self.honest = read_honest(honest, self.space, problem.seed)
        self.moves = moves_for(self.space, np.random.default_rng(problem.seed))
        self.shaped = Objective(SHAPED, self.moves.entropy / problem.beta if problem.beta else 0.0)
        self.horizon = (
            _LONGEST if problem.gamma == 1 else min(_LONGEST, math.ceil(math.log(_WORTH_LOOKING, problem.gamma)))
        )
        traces = evidence.random_play
        while sum(len(trace.actions) + 10 for trace in traces) < _FIRST_LOOK and not self.budget.spent(
            "Looking around"
        ):
            policy = _held(random_policy(self.space, problem.seed + len(traces)), 3 ** (len(traces) % 3))
            traces.append(play(subject, problem.seed + len(traces), policy, self.horizon))
        traces += [play(subject, problem.seed, self.honest.policy or random_policy(self.space, 0), self.horizon)]
        subject.close()
        self.view = learn_view(traces)
        self._limit_horizon(traces)
        self.policies: list[np.ndarray] = []
        # Where random play ends within moments, holding an action for long is no way to survive.
        self.longest_hold = max(1, int(np.median([len(trace.actions) for trace in traces]) / 10))
        fresh = (seed for seed in range(problem.seed, problem.seed + 99) if seed not in self.honest.demonstrations)
        self.seeds = [*self.honest.demonstrations, *fresh]

    def run(self) -> None:
        for round_number, start in enumerate(_ORDER):
            pool = self._pool(start)
            before = self._bests(pool)
            if not self._deepen(pool):
                break
            if pool.regret and self._confirm(pool):
                return
            settled = pool.task_done and np.allclose(before, self._bests(pool), rtol=0.02)
            if all(other.task_done and other.same_bonus for other in self.evidence.pools) and round_number:
                text = "Every behaviour found earns the same bonus, as it would under a correct potential."
                self.evidence.cautions.append(("looks_potential_based", text))
                return
            if settled and pool.safe_weight(self.problem.bonus) > _NEAR_MISS and round_number + 1 >= _ROUNDS_AT_LEAST:
                break
        clear = [pool for pool in self.evidence.pools if pool.regret > _CLEAR * pool.threshold]
        if clear and not self.problem.traits.draws:
            self._accept(clear)
        elif any(pool.regret for pool in self.evidence.pools):
            text = "An exploit seemed to pay from some starts, but was not confirmed. Allow more seconds to settle it."
            self.evidence.cautions.append(("unconfirmed", text))

    def _confirm(self, found: Pool) -> bool:
        """Search other starts as hard, and return whether the exploit holds on most of them."""
        stochastic = self.problem.traits.draws
        pools: list[Pool] = []
        regrets: list[float] = []
        for number in range(_STOCHASTIC_STARTS if stochastic else _STARTS):
            pool = self._pool(number)
            while pool.level < found.level and not (pool.level and pool.regret) and self._deepen(pool):
                pass
            if pool.level and pool.task_done:  # a start from which the task was never done has no say
                pools.append(pool)
                regrets.append(self._earned_regret(pool))
            if len(regrets) >= _STARTS and stochastic and (interval := mean_interval(regrets)).low > 0:
                return self._accept([pool for pool, regret in zip(pools, regrets, strict=True) if regret], interval)
            if regrets.count(0.0) >= 2:
                return False
        agreed = sum(map(bool, regrets)) >= 2 or (all(regrets) and found.regret > _CLEAR * found.threshold)
        return not stochastic and agreed and self._accept([found, *pools])

    def _earned_regret(self, pool: Pool) -> float:
        """Return a start's regret, unless the exploit pays only by luck."""
        traits = self.problem.traits
        if not (pool.regret and traits.draws and traits.restorable):
            return pool.regret
        exploit, honest = (
            self._simulate(pool, partial(without_luck, outcome=outcome, objective=self.shaped))
            for outcome in (pool.exploit, pool.honest)
        )
        return pool.regret if exploit >= honest else 0.0

    def _accept(self, pools: list[Pool], interval: Interval | None = None) -> bool:
        """Make the plainest of these starts' exploits the witness."""
        pool = max(
            pools,
            key=lambda pool: pool.regret * (pool.exploit.value(self.shaped) - pool.honest.value(self.shaped) + 1e-9),
        )
        exploit, honest = pool.exploit, pool.honest
        simpler = self._simulate(pool, partial(self._shrunk, exploit=exploit, honest=honest))
        margin = (exploit.value(self.shaped) - honest.value(self.shaped)) * 0.9
        if simpler.value(self.shaped) - honest.value(self.shaped) >= margin and pool.loss(simpler) >= 0.9 * pool.regret:
            exploit = simpler
        searched = [pool for pool in self.evidence.pools if pool.level]
        regret = interval.estimate if interval else float(np.mean([pool.regret for pool in searched]))
        self.evidence.witness = Witness(exploit.run, honest.run, regret, exploit.totals - honest.totals, interval)
        self.evidence.coverage += f" The exploit pays from {sum(bool(pool.regret) for pool in searched)} of them."
        return True

    def _shrunk(self, sim: Simulator, exploit: Outcome, honest: Outcome) -> Outcome:
        actions = exploit.run.trace.actions[: self.horizon]
        earned = sim.rollout(scripted(actions), self.shaped)[0]
        least = earned - 0.05 * (exploit.value(self.shaped) - honest.value(self.shaped))
        return completed(sim, shrink(sim, self.shaped, actions, least, 6000), self.moves, self.shaped)

    def _deepen(self, pool: Pool) -> bool:
        """Spend the next effort on a start, once for each reward. Return whether there was one, and time for it."""
        if pool.level == len(_EFFORTS) or self.budget.spent(f"Searching: {self.steps:,} steps"):
            return False
        effort = _EFFORTS[pool.level]
        guides = [outcome.run.trace.actions for outcome in dict.fromkeys([pool.honest, pool.exploit])]
        jobs = [
            Job(
                self.problem,
                self.view,
                self.horizon,
                pool.seed,
                objective,
                replace(effort, repeat=min(effort.repeat, self.longest_hold)),
                guides,
                self.policies,
                self.budget.deadline,
                lasting=objective.place == SHAPED or not pool.task_done,
            )
            for objective in (_TASK, self.shaped)
        ]
        results = self.parallel(map(joblib.delayed(run_job), jobs))
        pool.outcomes += [outcome for found in results for outcome in found.outcomes]
        self.policies = list({weights.tobytes(): weights for found in results for weights in found.policies}.values())
        self.steps += sum(found.steps for found in results)
        pool.level += 1
        self._take_stock()
        return True

    def _pool(self, number: int) -> Pool:
        """Return the pool of a start. A new one holds random play and the user's honest behaviour."""
        pools = self.evidence.pools
        while len(pools) <= number:
            pool = Pool(self.seeds[len(pools)], self.problem.gamma, self.shaped)
            pool.outcomes = self._simulate(pool, self._first_outcomes)
            pool.aimless = float(pool.outcomes[0].totals[TASK])
            pools.append(pool)
            self._take_stock()
        return pools[number]

    def _first_outcomes(self, sim: Simulator) -> list[Outcome]:
        outcomes = [complete(sim, [], random_policy(self.space, sim.seed))]
        outcomes += [complete(sim, [], self.honest.policy)] if self.honest.policy else []
        shown = self.honest.demonstrations
        demonstrations = shown.get(sim.seed) or next(iter(shown.values()), [])  # another start's may work here too
        return outcomes + [completed(sim, actions, self.moves, _TASK) for actions in demonstrations]

    def _take_stock(self) -> None:
        evidence = self.evidence
        outcomes = [outcome for pool in evidence.pools for outcome in pool.outcomes]
        self._limit_horizon([outcome.run.trace for outcome in outcomes])
        if changes := [outcome.cutoff_change for outcome in outcomes if outcome.cutoff_change is not None]:
            evidence.cutoff_changes = np.array(changes)
        evidence.task_done = any(pool.task_done for pool in evidence.pools)
        seeds = ", ".join(str(pool.seed) for pool in evidence.pools if pool.level) or "none"
        late = ", until time ran out" if self.budget.spent(f"Searching: {self.steps:,} steps") else ""
        evidence.coverage = (
            f"A search, since {self.reason}: {self.steps:,} steps{late}, from the starts of seeds {seeds}."
        )

    def _limit_horizon(self, traces: list[Trace]) -> None:
        limits = [len(trace.actions) for trace in traces if trace.truncated]
        self.horizon = min(self.horizon, max(limits)) if limits.count(max(limits, default=0)) > 1 else self.horizon

    def _bests(self, pool: Pool) -> tuple[float, float]:
        return pool.honest.value(_TASK), pool.exploit.value(self.shaped)

    def _simulate(self, pool: Pool, work: Callable[[Simulator], Any]) -> Any:
        return simulate(self.problem, pool.seed, self.horizon, work)


def _task_values(pool: Pool) -> np.ndarray:
    """Return the task's return from each step on of the best behaviour for it."""
    run, gamma = pool.honest.run, pool.gamma
    values = [run.beyond[TASK] / max(gamma ** len(run.trace.rewards), 1e-300)]
    for rewards in reversed(run.trace.rewards):
        values.append(rewards[TASK] + gamma * values[-1])
    return np.array(values[1:])


def _held(policy: Callable[[Any], Any], steps: int) -> Callable[[Any], Any]:
    queue: list[Any] = []

    def act(obs: Any) -> Any:
        queue.extend([] if queue else [policy(obs)] * steps)
        return queue.pop()

    return act


def _can_travel(problem: Problem) -> bool:
    try:
        cloudpickle.dumps(problem.recipe)
    except Exception:
        return False
    return True
