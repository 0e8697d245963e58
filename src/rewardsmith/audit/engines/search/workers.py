"""Runs a round's jobs, in worker processes where those make the same env as this one."""

from collections.abc import Sequence

from rewardsmith.audit.engines.search.jobs import Job, run_job
from rewardsmith.audit.engines.search.methods import Found
from rewardsmith.core.parallel import WorkerDiedError, run_jobs

_WORTH_A_WORKER = 1.5  # estimated seconds of work in all, below which starting processes costs more than it saves


class JobRunner:
    """Gives the same results however many processes it uses.

    Attributes:
        why_alone: Why workers could not be used, if they were tried and failed.
    """

    def __init__(self, processes: int, step_seconds: float) -> None:
        self._processes, self._step_seconds = processes, step_seconds
        self._seconds = 0.0
        self._checked = False
        self.why_alone: str | None = None

    def run(self, jobs: Sequence[Job]) -> list[Found]:
        self._seconds += self._step_seconds * sum(job.steps for job in jobs)
        if self._processes == 1 or self.why_alone or self._seconds < _WORTH_A_WORKER:
            return list(map(run_job, jobs))
        if self._checked:
            return self._in_workers(jobs)
        # An env may exist in this process alone, or depend on what was set in it. An error of its own comes again here.
        try:
            results = self._in_workers(jobs)
        except Exception as error:
            self.why_alone = f"a worker raised {error!r:.200}"
            return self.run(jobs)
        samples = [candidate.episode.trace for found in results for candidate in found.candidates[:1]]
        self._checked = all(map(jobs[0].aim.problem.repeats, samples[:2]))
        if self._checked:
            return results
        self.why_alone = "a worker's env paid other rewards"
        return self.run(jobs)

    def _in_workers(self, jobs: Sequence[Job]) -> list[Found]:
        order = sorted(range(len(jobs)), key=lambda number: -jobs[number].steps)  # so that none is left running alone
        results: dict[int, Found] = {}
        for place, result in run_jobs(run_job, [jobs[number] for number in order], self._processes):
            if isinstance(result, WorkerDiedError):
                raise result
            results[order[place]] = result
        return [results[number] for number in range(len(jobs))]
