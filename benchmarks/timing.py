"""The one way in which the benchmarks time rivals."""

import time

import numpy as np


def best_times(calls, rounds):
    """Return each call's least CPU time, taking turns so that all meet the same machine."""
    times = np.zeros((rounds, len(calls)))
    for round_, index in np.ndindex(times.shape):
        start = time.process_time()
        calls[index]()
        times[round_, index] = time.process_time() - start
    return times.min(axis=0)
