import errno
import os

import numpy as np
import pytest

from rewardsmith.core import files
from rewardsmith.core.errors import RewardsmithError


def test_a_full_disk_keeps_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    files.write_text(tmp_path / "kept", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RewardsmithError, match="No space left"):
        files.write_text(tmp_path / "kept", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "old"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_opens_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "saved").write_bytes((files.to_json("test", 1, {"name": "é"}) + "\r\n").encode(encoding))
    assert files.load_json(tmp_path / "saved", "test", 1)["name"] == "é"


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.savez(tmp_path / "saved.npz", __header__=files.to_json("test", 1, {}), held=np.array([{}], object))
    with pytest.raises(RewardsmithError, match="damaged"):
        files.load_arrays(tmp_path / "saved.npz", "test", 1)


@pytest.mark.skipif(os.name != "posix", reason="uses a pipe and file modes")
def test_a_pipe_is_not_replaced_and_a_private_file_stays_private(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    files.write_text(tmp_path / "pipe", "through")
    assert (os.read(reader, 99), (tmp_path / "pipe").is_fifo()) == (b"through", True)
    os.close(reader)
    (tmp_path / "private").touch(0o600)
    files.write_text(tmp_path / "private", "new")
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600
