import errno
import runpy

import pytest
from numba.core import caching

SOURCE = """
from rewardsmith.tabular.compiling import compiler

@compiler()
def double(number):
    return 2 * number
"""


@pytest.fixture
def fresh_kernel(tmp_path):
    path = tmp_path / "kernels.py"
    path.write_text(SOURCE)
    return lambda: runpy.run_path(str(path), run_name=__name__)["double"]


def test_a_second_copy_comes_from_the_cache(fresh_kernel):
    first, second = fresh_kernel(), fresh_kernel()
    assert first(2) == second(2) == 4
    assert (len(first.stats.cache_hits), len(second.stats.cache_hits)) == (0, 1)


@pytest.mark.parametrize(
    ("owner", "method", "code"),
    [
        (caching._CacheLocator, "ensure_cache_path", errno.EROFS),
        (caching.IndexDataCacheFile, "_save_data", errno.ENOSPC),
    ],
    ids=["read-only", "full"],
)
def test_kernels_run_where_the_cache_cannot_be_written(fresh_kernel, monkeypatch, owner, method, code):
    def refuse(*_):
        raise OSError(code, "refused")

    monkeypatch.setattr(owner, method, refuse)
    for kernel in (fresh_kernel(), fresh_kernel()):
        assert kernel(2) == 4
        assert not kernel.stats.cache_hits
