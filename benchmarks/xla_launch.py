#!/usr/bin/env python3
"""Print the seconds that XLA:CPU takes over one awaited call of `tiny_add`, timed as compare.py times it."""

import statistics

from compare import ROUNDS, prepare, seconds_per_call
from workloads import WORKLOADS

if __name__ == "__main__":
    call, _ = prepare(*WORKLOADS["tiny_add"](), "cpu")
    call()
    print(statistics.median(seconds_per_call(call) for _ in range(ROUNDS)))
