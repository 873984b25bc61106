"""The jobs, by field. Each imports its library only when it runs."""

from . import inference, neural, physics, pytorch, solvers
from .registry import JOBS, Environment, Job

__all__ = ["JOBS", "Environment", "Job", "inference", "neural", "physics", "pytorch", "solvers"]
