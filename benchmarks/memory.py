#!/usr/bin/env python3
"""Compare the peak memory of a process that compiles a workload and runs it three times, on a platform and on XLA:CPU.

A ratio above 1 means that the platform needs less. Both processes also hold Python, JAX and the arguments.
"""

import argparse
import os
import resource
import subprocess
import sys

from compare import prepare
from workloads import WORKLOADS


def peak_mebibytes(platform: str, name: str, scale: int) -> float:
    environment = os.environ | {"JAX_PLATFORMS": platform if platform == "cpu" else f"{platform},cpu"}
    command = [sys.executable, __file__, platform, name, f"--scale={scale}", "--child"]
    return int(subprocess.check_output(command, env=environment)) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platform")
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--scale", type=int, default=1)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for name in options.names or WORKLOADS:
        if options.child:
            function, arguments = WORKLOADS[name](options.scale)
            call, _ = prepare(function, arguments, options.platform)
            for _ in range(3):
                call()
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        else:
            ours, theirs = (peak_mebibytes(platform, name, options.scale) for platform in (options.platform, "cpu"))
            print(f"{name:22}{ours:8.0f} MiB, peer {theirs:5.0f} MiB, ratio {theirs / ours:.2f}", flush=True)


if __name__ == "__main__":
    main()
