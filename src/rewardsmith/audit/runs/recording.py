"""`rs.record`, which writes every step to a folder of Parquet files."""

import json
import os
import time
import uuid
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from rewardsmith.audit.runs.infos import AT_RESET, flattened
from rewardsmith.audit.runs.naming import TESTED_KEY, TaskNaming
from rewardsmith.audit.runs.sinks import StepSink
from rewardsmith.audit.runs.steps import NO_SEED, StepBlock, StepBuffer
from rewardsmith.audit.task.terms import TermReader, Terms
from rewardsmith.core.errors import RewardsmithError, require_extra
from rewardsmith.core.files import PathLike, atomic_writer
from rewardsmith.gymtools.info_keys import SUCCESS_KEYS
from rewardsmith.gymtools.workers import AnyEnv

FORMAT_KEY, VERSION = b"rewardsmith.recording", 1  # in each file's metadata
_WEIGHTS_KEY = b"rewardsmith.weights"
_OUR_PREFIXES = "obs_", "start_", AT_RESET
_FIRST_PIECE, _LARGEST_PIECE = 1024, 4_000_000  # in steps, and in numbers
_LONGEST_WAIT = 30.0  # seconds, for an env so slow that a piece would hold hours of work
_OPEN: "weakref.WeakSet[_Pieces]" = weakref.WeakSet()


def record(
    env: AnyEnv, folder: PathLike, *, terms: Terms | None = None, success: Any = None, observations: bool = True
) -> AnyEnv:
    """Return `env`, wrapped so that it writes each step to `folder`, for `rs.audit_run`.

    The files are Parquet, and memory does not grow with the run. A reset in mid-episode counts as a truncation. The
    columns are:

    - `recorder`, `episode`, `step`, `time` and `seed`. Each recorder numbers its own episodes.
    - `reward`, `reward_<term>`, `terminated` and `truncated`.
    - `obs_<i>` and `action_<i>` or, for images and with `observations=False`, `start_<i>`.
    - Each single number in `info`.
    - `reset.<key>`, in an episode's first row, for each single number in the `info` of its reset.

    Args:
        env: A Gymnasium env or vector env, a Stable-Baselines3 `VecEnv` or an env of tensors, before any normalising.
        folder: Files that it already holds are kept, and several envs may share it.
        terms: Where the reward's terms are in `info`, as for `rs.audit`.
        success: A test `(obs, info)`, whose result is written as `success`. A flag in `info` needs none.
        observations: Whether to write every observation and action, or only where each episode starts.
    """
    return Recorder(folder, terms=terms, success=success, observations=observations).watch(env)


class Recorder(StepSink):
    """Writes the steps that it is given, for `rs.audit_run`. It takes the arguments of `rs.record`.

    Each file appears only once it is whole. What is still held is written by `close`, or when Python exits.
    """

    def __init__(
        self, folder: PathLike, *, terms: Terms | None = None, success: Any = None, observations: bool = True
    ) -> None:
        require_extra("pyarrow", "runs", "rs.record")
        self.folder = Path(folder).expanduser().resolve()
        self._arguments = {"terms": terms, "success": success, "observations": observations}
        super().__init__(TaskNaming.of(success=success, terms=terms), observations)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RewardsmithError(f"Cannot record to {folder}: {error.strerror}. Choose another folder.") from error
        self._pieces = _Pieces(self.folder, self._buffer, self._naming.reader, self.weights)
        weakref.finalize(self, self._pieces.flush)

    def step(self, *results: Any, **details: Any) -> None:
        try:
            if self._pieces.is_due():
                self._pieces.flush()
        finally:  # the env has taken the step, even if the disk is full
            super().step(*results, **details)

    def close(self) -> None:
        """Write the steps that are still held. More may follow."""
        self._pieces.flush()

    def _drain(self) -> None:
        self._pieces.gather()

    def __getstate__(self) -> dict[str, Any]:
        return {"folder": self.folder, **self._arguments}  # a copy writes files of its own, and none of these steps

    def __setstate__(self, state: dict[str, Any]) -> None:
        Recorder.__init__(self, **state)


def flush_recorders(folder: Path) -> None:
    """Have this process's recorders write what they hold for a folder."""
    for pieces in list(_OPEN):
        if pieces.folder == folder.resolve():
            pieces.flush()


def recorded_weights(folder: Path) -> dict[str, float]:
    """Return the weights that the env's config had at the end of a recording, if it had any."""
    if (last := max(folder.glob("[!.]*.parquet"), default=None)) is None:
        return {}
    import pyarrow.parquet as pq

    return json.loads((pq.read_schema(last).metadata or {}).get(_WEIGHTS_KEY, "{}"))


class _Pieces:
    """Joins blocks into files, each twice as long as the last up to a limit, so that a short run loses little."""

    def __init__(self, folder: Path, buffer: StepBuffer, reader: TermReader, weights: dict[str, float]) -> None:
        self.folder, self._buffer, self._reader, self._weights = folder, buffer, reader, weights
        self._blocks: list[dict[str, np.ndarray]] = []
        self._rows, self._wanted, self._written = 0, _FIRST_PIECE, 0
        self._name, self._owner, self._due = "", 0, time.monotonic() + _LONGEST_WAIT
        _OPEN.add(self)

    def is_due(self) -> bool:
        if not self._owner:  # the process that steps, which may be a child of the one that built this
            self._owner = os.getpid()
            self._name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}"
        return self._rows + self._buffer.rows >= self._wanted or time.monotonic() >= self._due

    def gather(self) -> None:
        if block := self._buffer.take():
            self._blocks.append(_columns(block, self._reader))
            self._rows += len(block.step)

    def flush(self) -> None:
        if self._owner != os.getpid():  # a forked child holds a copy of its parent's steps
            return
        self.gather()
        self._due = time.monotonic() + _LONGEST_WAIT
        if not self._blocks:
            return
        import pyarrow as pa
        import pyarrow.parquet as pq

        names = dict.fromkeys(name for block in self._blocks for name in block)
        columns = {"recorder": pa.repeat(self._name, self._rows)}
        for name in names:
            parts = [block.get(name, np.full(len(block["step"]), np.nan)) for block in self._blocks]
            columns[name] = np.concatenate(parts)
        columns["seed"] = pa.array(columns["seed"], mask=columns["seed"] == NO_SEED)
        table = pa.table(columns, metadata={FORMAT_KEY: str(VERSION), _WEIGHTS_KEY: json.dumps(self._weights)})
        with atomic_writer(self.folder / f"{self._name}-{self._written:06}.parquet") as file:
            pq.write_table(table, file, use_dictionary=["recorder", "episode", "step"], write_statistics=False)
        self._wanted = min(2 * self._wanted, _LARGEST_PIECE // len(columns))
        self._blocks, self._rows, self._written = [], 0, self._written + 1


def _columns(block: StepBlock, reader: TermReader) -> dict[str, np.ndarray]:
    counts = block.counts
    columns = {
        "episode": np.repeat(block.episodes, counts),
        "step": block.step,
        "time": block.times,
        "seed": np.repeat(block.seeds, counts),
        "reward": block.rewards,
        "terminated": block.terminated,
        "truncated": block.truncated,
    }
    terms = reader.logged(block.info)
    columns |= {f"reward_{name}": values for name, values in flattened(terms)}
    if block.obs is not None:
        columns |= {f"obs_{number}": values for number, values in enumerate(block.obs.T)}
    else:
        columns |= {f"start_{number}": np.repeat(values, counts) for number, values in enumerate(block.starts.T)}
    if block.actions is not None:
        columns |= {f"action_{number}": values for number, values in enumerate(block.actions.T)}
    logged, written = dict(flattened(block.info)), {id(values) for _, values in flattened(terms)}
    if TESTED_KEY in logged:
        columns["success"] = logged.pop(TESTED_KEY)
        logged = {f"info.{key}" if key in SUCCESS_KEYS else key: values for key, values in logged.items()}
    for key, values in logged.items():
        if id(values) not in written and key != "TimeLimit.truncated" and not key.startswith("episode."):
            is_taken = key in columns or key == "recorder" or key.startswith((*TermReader().prefixes, *_OUR_PREFIXES))
            columns[f"info.{key}" if is_taken else key] = values
    for key, values in flattened(block.reset_info, AT_RESET):
        columns[key] = np.full(len(block.step), np.nan)
        columns[key][block.firsts] = values
    return columns
