"""Finds regret on a quick guess at the env's model. If there is none, proves that on a model that assumes nothing."""

import numpy as np

from rewardsmith.audit.engines.exact.evidence import ModelEvidence
from rewardsmith.audit.engines.exact.real_runs import RealRuns
from rewardsmith.audit.engines.exact.solved import SolvedModel
from rewardsmith.audit.engines.exact.witnesses import confirm
from rewardsmith.audit.evidence import ValuedEpisode, trade_off
from rewardsmith.audit.problem import Problem
from rewardsmith.core.findings import Finding, FindingCode
from rewardsmith.sim.enumeration import (
    CarriedOver,
    Done,
    Enumerable,
    Enumerated,
    Enumeration,
    Failed,
    Gap,
    Mismatch,
    NotEnumerable,
    Status,
    Unseen,
)
from rewardsmith.sim.model import Model
from rewardsmith.tabular.minimise import merge_alike_states

_FIRST_EFFORT, _FULL_EFFORT = 30_000, 120_000  # steps after which no further start is taken up
_SHARE = 0.7  # of the time
_SHARE_FOR_STARTS = 0.5  # of that: a proof must still check the resets and replay the model
_SEEDS_FOR_ONE_LAYOUT = 8  # fewer could agree by chance
_NOISE = (0.0, 1.0, 0.3) * 2  # the share of random actions, in each real episode that checks a model
_ROUND_OFF = (
    "Round-off could hide a regret here: the task's return is discounted to almost nothing, or one reward is far "
    "larger than the rest. Raise gamma, or shrink that reward."
)
_HOOKS = (
    "If it cannot affect a step, name it in `rewardsmith_ignore`, on the class or in the module that holds it. If it "
    "can, name it there and give the env `rewardsmith_save` and `rewardsmith_restore`."
)


class ExactEngine:
    """Enumerates, solves and confirms.

    Attributes:
        evidence: What is known so far.
        trusted: Whether the model behind that is worth reporting without a search.
    """

    def __init__(self, problem: Problem, simulator: Enumerable) -> None:
        self._problem = problem
        self.evidence, self.trusted = ModelEvidence("exact"), True
        budget = problem.budget.until(_SHARE)
        self._guess = simulator.enumerate(bootstraps=problem.bootstraps, seed=problem.seed, budget=budget)
        self._enumerations = [self._guess]
        self._runs: RealRuns | None = None
        self._mismatch: str | None = None

    def find_exploit(self, may_pause: bool = False) -> Status:
        """Look for regret. After a pause, call this again to go on."""
        status = self._guess.advance(_FIRST_EFFORT, may_pause=may_pause)
        if not isinstance(status, Done):
            return status
        try:
            self._judge(self._guess)
            is_sampled = self.evidence.engine == "sampled"
            wants_more = is_sampled and not (self.evidence.witness or self._guess.finished)
            if wants_more and isinstance(self._guess.advance(_FULL_EFFORT), Done):
                self._judge(self._guess)
        except NotEnumerable as reason:
            return Failed(str(reason))
        if is_sampled and self._guess.assumed_idle:  # no real step can show such a model to be wrong
            return Failed("its steps are random, and it keeps a running total")
        return Failed(_wrong_at(self._mismatch)) if is_sampled and self._mismatch else status

    @property
    def is_settled(self) -> bool:
        """Whether a strict model could add nothing."""
        if self.evidence.witness:
            return not self._guess.assumed_idle
        return self.evidence.engine == "sampled" or self.evidence.has(FindingCode.TRADE_OFF)

    def best_episode(self, seed: int) -> ValuedEpisode | None:
        """Play the model's best policy for the shaped reward, unless a real step has gone otherwise than it says."""
        assert self._runs
        episode = self._runs.run(seed, honest=False)
        return None if self._runs.mismatch else episode

    def prove(self) -> Status:
        """Build and judge a strict model. It fails if the env has no model that is known to be right."""
        guessed, guess_was_wrong = self.evidence, self._mismatch
        strict, gap = self._guess.strict(_FIRST_EFFORT if guessed.witness else _FULL_EFFORT, _SHARE_FOR_STARTS)
        self._enumerations.append(strict)
        try:
            if not isinstance(gap, Failed):
                self._judge(strict)
        except NotEnumerable as reason:
            gap = Failed(str(reason))
        if isinstance(gap, Failed) and self.evidence is guessed:
            if guess_was_wrong:
                return gap
            self.trusted = not self._guess.assumed_idle
        elif self._mismatch:
            gap = gap if isinstance(gap, Unseen | CarriedOver) else Mismatch(self._mismatch)
            self.trusted = False
        elif not self.evidence.witness and not isinstance(gap, CarriedOver):
            replayed = strict.replay_gap()
            self.trusted = not isinstance(replayed, Mismatch)
            gap = gap or replayed
        if not self.trusted or isinstance(gap, Unseen):  # the model may be wrong
            self.evidence.cutoff_changes = self.evidence.cutoff_changes[:0]
        if not self.evidence.witness:
            self._conclude(gap)
        return Done()

    def close(self) -> None:
        if not self.evidence.solved_models:
            self.evidence.coverage = f"{self._guess.steps:,} steps, of a model left unfinished."
        for enumeration in reversed(self._enumerations):
            enumeration.close()

    def _conclude(self, gap: Gap | None) -> None:
        evidence, totals = self.evidence, tuple(self._guess.assumed_idle)
        if isinstance(gap, CarriedOver):
            evidence.stale, evidence.leaving_actions = gap.names, gap.actions or []
        elif isinstance(gap, Unseen):
            evidence.cautions.append(unseen_state(gap.things))
        elif isinstance(gap, Mismatch):
            evidence.cautions.append(
                Finding(FindingCode.UNSEEN_STATE, f"No proof, since {_wrong_at(gap.step)}. {_HOOKS}")
            )
        elif gap and totals:
            text = (
                f"No proof, since {' and '.join(map(repr, totals))} can grow without end, and cannot be followed once "
                "made a plain number or text. If that is only reported, give the class "
                f"`rewardsmith_ignore = {totals!r}`."
            )
            evidence.cautions.append(Finding(FindingCode.UNBOUNDED_TOTAL, text))
        elif gap:
            evidence.cautions.append(
                Finding(FindingCode.INCOMPLETE, f"The checks that a proof needs were not finished: {gap.reason}.")
            )
        is_clear = all(solved.no_regret for solved in evidence.solved_models)
        is_explained = gap or evidence.has(FindingCode.UNCONFIRMED) or evidence.has(FindingCode.TRADE_OFF)
        if not is_clear and evidence.task_done and not is_explained:
            evidence.cautions.append(Finding(FindingCode.ROUND_OFF, _ROUND_OFF))
        evidence.proved = is_clear and gap is None and evidence.stale is None
        if gap or evidence.stale is not None:
            evidence.potential_based = False

    def _judge(self, enumeration: Enumeration) -> None:
        problem, found = self._problem, enumeration.enumerated()
        problem.budget.spent("Solving")
        solved_models = [SolvedModel(*pair, problem) for pair in zip(found.models, found.starts, strict=True)]
        self.evidence = evidence = ModelEvidence(
            "sampled" if found.samples else "exact",
            _coverage(found, is_strict=enumeration is not self._guess),
            solved_models=solved_models,
            one_layout=len(solved_models) == 1 and len(found.seeds) > _SEEDS_FOR_ONE_LAYOUT,
            task_counts_time=any(solved.task_counts_time for solved in solved_models),
            task_done=any(solved.task_done for solved in solved_models),
        )
        if found.cutoff_changes:
            evidence.cutoff_changes = np.array(found.cutoff_changes)
        self._runs = runs = RealRuns(enumeration, found, solved_models)
        if any(solved.certain.any() for solved in solved_models):
            self._confirm(runs)
        elif not found.samples:
            self._play_whole_episodes(runs)
        self._mismatch = runs.mismatch
        if evidence.witness:
            evidence.stale = enumeration.left_behind(evidence.witness.exploit.trace)
        if not runs.mismatch and (not evidence.witness or problem.beta):
            evidence.potential_based = all(solved.potential_based for solved in solved_models)

    def _confirm(self, runs: RealRuns) -> None:
        """Show the model's regret in the real env, unless the user tolerates so much."""
        problem, evidence = self._problem, self.evidence
        regret = evidence.averaged([solved.regrets * solved.certain for solved in evidence.solved_models])
        if problem.tolerance:
            at_stake = evidence.averaged([solved.at_stake() for solved in evidence.solved_models])
            if regret <= problem.tolerance * at_stake:
                evidence.cautions.append(trade_off(regret, regret / at_stake))
                return
        witness = confirm(runs, evidence.solved_models, None if runs.found.samples else regret)
        if witness and problem.repeats(witness.exploit.trace) and problem.repeats(witness.honest.trace):
            evidence.witness = witness
        elif witness:
            runs.mismatch = f"a replay from reset(seed={witness.exploit.trace.seed})"
        elif not runs.mismatch:
            text = f"The model has a regret of {regret:.3g}, which episodes in the real env did not confirm."
            evidence.cautions.append(Finding(FindingCode.UNCONFIRMED, text))
            evidence.is_open = not runs.found.samples  # a sampled model's regret is usually its noise

    def _play_whole_episodes(self, runs: RealRuns) -> None:
        """Play well and at random, with the env's own generators, in search of a step that the model gets wrong."""
        for seed, noise in zip(runs.found.seeds, _NOISE, strict=False):
            episode = runs.run(seed, honest=not noise, noise=noise)
            if episode and not noise:
                self.evidence.honest = self.evidence.honest or episode.trace


def unseen_state(things: list[str]) -> Finding:
    return Finding(
        FindingCode.UNSEEN_STATE,
        f"No proof, since this cannot be compared after each step: {'; '.join(things)}. {_HOOKS}",
    )


def _wrong_at(step: str | None) -> str:
    return f"it keeps state that could not be found (its model was wrong at {step})"


def _distinct_states(model: Model) -> int:
    mix = np.sqrt(np.arange(2, 2 + model.rewards.shape[1]) + np.pi)  # so that no two vectors of rewards coincide
    return merge_alike_states(model.mdp.with_rewards(model.rewards @ mix)).n_states


def _coverage(found: Enumerated, is_strict: bool) -> str:
    # A strict model tells apart even 1 and 1.0, which would mislead a reader.
    states = sum(_distinct_states(model) if is_strict else model.mdp.n_states for model in found.models)
    starts = sum(start.weight > 0 for layout in found.starts for start in layout.values())
    seeds = found.seeds
    tried = f"seed {seeds[0]}" if len(seeds) == 1 else f"the {len(seeds):,} seeds {seeds[0]} to {seeds[-1]}"
    if found.all_starts:
        origin = "the only start" if starts == 1 else f"all {starts:,} starts"
    elif starts == 1:
        origin = f"the one start seen in {tried}"
    else:
        origin = f"{starts:,} starts, which include those of {tried}"
    layouts = f" in {len(found.models):,} layouts" if len(found.models) > 1 else ""
    if found.samples:
        return f"{states:,} states{layouts} from {origin}, with {found.samples:,} samples of each random step."
    return f"All {states:,} states{layouts} that can be reached from {origin}."
