"""Reads a Minari dataset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rewardsmith.audit.runs.episodes import MOST_ACTION_NUMBERS
from rewardsmith.audit.runs.infos import AT_RESET, flattened, numbers_of, stacked_infos
from rewardsmith.audit.runs.logs.table import ColumnStore
from rewardsmith.audit.runs.naming import TaskNaming
from rewardsmith.audit.runs.starts import start_features
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.observations import flat_features, map_leaves, take


def minari_folder(path: Path) -> Path | None:
    """Return the folder that holds a dataset's data, if `path` is one or the one above it."""
    return next((folder for folder in (path, path / "data") if (folder / "metadata.json").is_file()), None)


def open_minari(folder: Path) -> Any:
    try:
        import minari

        return minari.MinariDataset(folder)
    except ImportError as error:
        raise RewardsmithError(f'Reading {folder} needs {error.name}. Run: pip install "minari[hdf5]"') from error
    except (ValueError, KeyError, OSError, AssertionError) as error:
        raise RewardsmithError(f"Cannot read {folder} as a Minari dataset: {error!r}") from error


def read_minari(dataset: Any, naming: TaskNaming) -> ColumnStore:
    """Return a dataset's steps, with the results of the user's functions. Only first observations are kept."""
    parts, starts = [], []
    for episode in dataset.iterate_episodes():
        if not (length := len(episode.rewards)):
            continue
        observations, info = map_leaves(np.asarray, episode.observations), _of_steps(episode.infos or {}, length)
        if naming.has_functions:
            steps = (naming.with_results(take(observations, at + 1), take(info, at)) for at in range(length))
            info = stacked_infos([numbers_of(step) for step in steps])
        columns = {name: values for name, values in flattened(info) if values.ndim == 1 and values.dtype.kind in "biuf"}
        columns |= _of_reset(episode.infos or {}, length)
        actions = flat_features(map_leaves(np.asarray, episode.actions))[:, :MOST_ACTION_NUMBERS]
        columns |= {f"action_{number}": values for number, values in enumerate(actions.T)}
        columns |= {"episode": np.full(length, episode.id), "step": np.arange(length), "reward": episode.rewards}
        parts.append(columns | {"terminated": episode.terminations, "truncated": episode.truncations})
        starts.append(start_features(flat_features(take(observations, slice(1))))[0])
    lengths = [len(part["step"]) for part in parts]

    def numbers(name: str, some: np.ndarray | None = None) -> np.ndarray:
        if name == "obs" and some is not None:
            return np.array(starts)[np.searchsorted(np.cumsum(lengths), some, side="right")]
        column = np.concatenate([part.get(name, np.full(len(part["step"]), np.nan)) for part in parts], dtype=float)
        return column if some is None else column[some]

    names = list(dict.fromkeys([*(name for part in parts for name in part), "obs"]))

    def labels(name: str) -> tuple[np.ndarray, None]:
        return numbers(name), None

    return ColumnStore(str(dataset.id), names, sum(lengths), numbers, labels, is_ours=True, has_results=True)


def _of_reset(infos: dict[str, Any], length: int) -> dict[str, np.ndarray]:
    """Return a column for each number that the reset logged, which is blank after the first row."""
    logged = {name: np.asarray(values) for name, values in flattened(infos, AT_RESET)}
    return {
        name: np.append(values[0], np.full(length - 1, np.nan))
        for name, values in logged.items()
        if values.shape == (length + 1,) and values.dtype.kind in "biuf"
    }


def _of_steps(infos: Mapping[str, Any], length: int) -> dict[str, Any]:
    """Return what each step logged. Minari puts the `info` of the reset first."""
    return {
        key: _of_steps(value, length) if isinstance(value, Mapping) else np.asarray(value)[-length:]
        for key, value in infos.items()
        if isinstance(value, Mapping) or (np.ndim(value) and len(value) >= length)
    }
