"""What a job is. A job uses its library as any user would, and knows nothing of the backend."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

# Does the work once, and returns a tree of arrays.
Run = Callable[[], Any]
Environment = Literal["jax", "torch"]

# Tolerances are shares of the largest magnitude in each array. These are for jobs whose two sides do the same
# arithmetic in another order: the type's epsilon, with room for sums of thousands of terms over hundreds of steps.
F32_ROUNDING = 1e-4
F64_ROUNDING = 1e-10


@dataclass(frozen=True)
class Job:
    # Imports the library and makes the data. It is not timed. Its docstring describes the job in the table.
    prepare: Callable[[], Run]
    tolerance: float
    x64: bool = False
    environment: Environment = "jax"
    # False if the library loads a plugin itself.
    through_jax: bool = True
    # Recovers the job's result from the files that a run left in the working directory.
    read_back: Run | None = None


JOBS: dict[str, Job] = {}


def job(**fields: Any) -> Callable[[Callable[[], Run]], Callable[[], Run]]:
    """Adds a function to `JOBS` under its own name."""

    def add(prepare: Callable[[], Run]) -> Callable[[], Run]:
        JOBS[prepare.__name__] = Job(prepare, **fields)
        return prepare

    return add
