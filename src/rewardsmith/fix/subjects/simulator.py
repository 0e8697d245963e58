"""A simulator as the subject of a fix."""

from contextlib import closing
from dataclasses import replace

from rewardsmith.audit.problem import TERMS
from rewardsmith.audit.records import EnvReport
from rewardsmith.audit.run import run_on_simulator
from rewardsmith.audit.settings import Settings
from rewardsmith.audit.targets import SimulatorTarget
from rewardsmith.audit.task.simulated import WithTask
from rewardsmith.core.types import Info
from rewardsmith.fix.ledger import Anatomy
from rewardsmith.fix.paying.reward import EditedReward
from rewardsmith.fix.paying.signals import StepSignal
from rewardsmith.fix.paying.simulator import EditedSimulator
from rewardsmith.fix.subjects.anatomy import anatomy_of
from rewardsmith.fix.subjects.base import FixSubject
from rewardsmith.gymtools.episode import Policy, Trace
from rewardsmith.sim.player import Player


class SimulatorSubject(FixSubject):
    """A simulator that the user wrote."""

    def __init__(self, report: EnvReport, target: SimulatorTarget) -> None:
        self._target = target
        super().__init__(report)

    def _logged(self, seed: int, policy: Policy, steps: int) -> tuple[Trace, list[Info]]:
        with closing(Player(self._problem.simulator)) as player:
            trace = player.play(seed, policy, steps)
        return trace, [dict(zip(self._problem.term_names, paid[TERMS:], strict=True)) for paid in trace.rewards]

    def _anatomy(self, blank: EditedReward) -> Anatomy:
        logged = {name: StepSignal("info", (name,), required=True) for name in self._problem.term_names}
        return anatomy_of(self._episodes, blank, logged)

    def _audit(self, reward: EditedReward, settings: Settings) -> EnvReport:
        audited = self._target.with_task
        edited = WithTask(EditedSimulator(audited.simulator, reward), audited.task_terms)
        return run_on_simulator(replace(self._target, with_task=edited), settings)
