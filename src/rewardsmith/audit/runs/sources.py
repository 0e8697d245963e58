"""Tells what kind of source an audit was given, and opens it."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rewardsmith.audit.runs.checkpoints import checkpoint_files, find_checkpoints, step_in_name
from rewardsmith.audit.runs.logs.labels import in_order
from rewardsmith.audit.runs.logs.minari_datasets import minari_folder, open_minari, read_minari
from rewardsmith.audit.runs.logs.table import ColumnStore
from rewardsmith.audit.runs.naming import TaskNaming
from rewardsmith.audit.runs.recording import flush_recorders
from rewardsmith.audit.task.expression import names_an_object
from rewardsmith.core.errors import RewardsmithError, require_extra
from rewardsmith.core.files import PathLike
from rewardsmith.gymtools.sources import load_object

MOST_CHECKPOINTS = 12
_FORMS = (
    "Pass a folder from rs.record, a CSV or Parquet file, a data frame, a Minari dataset or, with env=, a policy or a "
    "folder of Stable-Baselines3 checkpoints."
)


@dataclass(frozen=True)
class Policies:
    """Policies from along a run.

    Attributes:
        loaders: What gives each, by its training step.
        gamma: The discount that they were trained with, if they say.
        remarks: Sentences on how they were loaded.
    """

    name: str
    loaders: Mapping[int, Callable[[], Any]]
    gamma: float | None
    remarks: str = ""

    def thinned(self) -> "Policies":
        """Return at most `MOST_CHECKPOINTS` of them, from the first to the last."""
        steps = sorted(self.loaders)
        kept = [steps[at] for at in np.unique(np.linspace(0, len(steps) - 1, MOST_CHECKPOINTS).round().astype(int))]
        skipped = f" The other {len(steps) - len(kept)} were skipped." if len(kept) < len(steps) else ""
        return replace(self, loaders={step: self.loaders[step] for step in kept}, remarks=skipped + self.remarks)


def located(source: Any) -> Any:
    """Return a path that exists, or the object that a text names, or else the source as it is."""
    if isinstance(source, str) and names_an_object(source) and not Path(source).exists():
        return load_object(source)
    if not isinstance(source, str) and not hasattr(source, "__fspath__"):
        return source
    path = Path(source).expanduser()
    if found := next((one for one in (path, Path(f"{path}.zip")) if one.exists()), None):
        return found
    raise RewardsmithError(f"There is no file or folder {path} (looking from {Path.cwd()}). Check the path.")


def policies_of(source: Any, vec_normalize: PathLike | bool) -> Policies | None:
    """Return the policies that a source holds, unless it is a log."""
    if isinstance(source, Path):
        return _saved(source, vec_normalize) if checkpoint_files(source) else None
    if _is_policy(source):
        source = {getattr(source, "num_timesteps", 0): source}
    elif isinstance(source, list | tuple) and source and all(map(_is_policy, source)):
        source = dict(enumerate(source, 1))
    if not (isinstance(source, Mapping) and source and all(map(_is_policy, source.values()))):
        return None
    if not all(isinstance(step, int | np.integer) for step in source):
        raise RewardsmithError(f"A dict of policies needs training steps as its keys, but has {list(source)!r:.80}.")
    loaders = {int(step): lambda policy=policy: policy for step, policy in source.items()}
    gamma = getattr(source[max(source)], "gamma", None)
    return Policies("the policy" if len(source) == 1 else "the policies", loaders, gamma)


def table_of(source: Any, naming: TaskNaming, columns: Mapping[str, str], cleanup: ExitStack) -> ColumnStore:
    if isinstance(source, Path) and (folder := minari_folder(source)):
        source = open_minari(folder)
    if hasattr(source, "iterate_episodes"):
        return read_minari(source, naming)
    require_extra("pyarrow", "runs", "Reading a table")
    from rewardsmith.audit.runs.logs.arrow_tables import read_frame, read_parquet
    from rewardsmith.audit.runs.logs.csv_files import read_csv
    from rewardsmith.audit.runs.logs.monitor_files import merged_monitors

    if not isinstance(source, Path):
        if not (hasattr(source, "__arrow_c_stream__") or isinstance(source, dict)):
            raise RewardsmithError(f"Cannot audit {source!r:.80} as a run. {_FORMS}")
        return read_frame(source)
    if source.is_dir():
        flush_recorders(source)
        if names := in_order(sorted(map(str, source.rglob("[!.]*.parquet")))):
            return read_parquet(list(map(Path, names)), source)
        if files := sorted(source.glob("*monitor.csv")):
            return read_frame(merged_monitors(files), str(source))
        raise RewardsmithError(f"{source} holds no Parquet file, no monitor.csv and no checkpoint. {_FORMS}")
    try:
        with source.open("rb") as file:
            is_parquet = file.read(4) == b"PAR1"
        return read_parquet([source], source) if is_parquet else read_csv(source, columns, cleanup)
    except OSError as error:
        raise RewardsmithError(f"Cannot read {source}: {error.strerror or error}.") from error
    except UnicodeError as error:
        raise RewardsmithError(f"Cannot read {source}: {error}. Save it as CSV in UTF-8, or as Parquet.") from error


def _is_policy(value: Any) -> bool:
    return callable(value) or any(callable(getattr(type(value), name, None)) for name in ("predict", "act"))


def _saved(path: Path, vec_normalize: PathLike | bool) -> Policies:
    found = find_checkpoints(path, vec_normalize)
    normalisers = [(one.normaliser, step_in_name(one.path)) for one in found if one.normaliser]
    remarks = " No VecNormalize was applied."
    if normalisers:
        are_own = len(found) == 1 or all(step_in_name(file) == step for file, step in normalisers)
        remarks = " Each had its VecNormalize." if are_own else " Some had the VecNormalize of another step."
    return Policies(str(path), {one.step: one.load for one in found}, found[-1].gamma, remarks)
