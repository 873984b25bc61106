"""Run self-checking programs on both backends, and fail if CUDA does not pass a case that the CPU passes.

usage: ops.py PJRT FILE...
"""

import collections
import json
import subprocess
import sys

NEEDS_TRANSPORT = "a collective between GPUs is not supported"


def cases(pjrt: str, backend: str, files: list[str]) -> list[dict[str, str]]:
    command = [pjrt, "check", "--json", "--backend", backend, *files]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode < 0 or not done.stdout:
        sys.exit(f"`pjrt check --backend {backend}` ended with status {done.returncode}")
    found: list[dict[str, str]] = json.loads(done.stdout)["cases"]
    print(backend, dict(collections.Counter(case["outcome"] for case in found)))
    return found


def main() -> int:
    pjrt, *files = sys.argv[1:]
    pairs = list(zip(cases(pjrt, "cpu", files), cases(pjrt, "cuda", files), strict=True))
    for cpu, cuda in pairs:
        if cuda["outcome"] not in ("passed", "skipped"):
            print(f"{cuda['outcome']} ({cpu['outcome']} on CPU) {cuda['case']}: {cuda['detail']}")
    owed = [cuda for cpu, cuda in pairs if cpu["outcome"] == "passed" and NEEDS_TRANSPORT not in str(cuda["detail"])]
    return int(not owed or any(case["outcome"] != "passed" for case in owed))


if __name__ == "__main__":
    sys.exit(main())
