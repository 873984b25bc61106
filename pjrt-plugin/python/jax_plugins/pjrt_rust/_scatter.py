"""JAX promises that a scatter drops the whole of a window that is partly out of range, and relies on XLA for that.

StableHLO, which our compiler follows, drops only the elements that are outside. So such a window is moved out wholly.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.interpreters import mlir

PRIMITIVES = (
    lax.scatter_p,
    lax.scatter_add_p,
    lax.scatter_sub_p,
    lax.scatter_mul_p,
    lax.scatter_min_p,
    lax.scatter_max_p,
)


def _window(operand: Any, updates: Any, numbers: lax.ScatterDimensionNumbers) -> list[Any]:
    """Its size along each dimension of the operand."""
    sizes = (updates.shape[d] for d in numbers.update_window_dims)
    single = *numbers.inserted_window_dims, *numbers.operand_batching_dims
    return [1 if d in single else next(sizes) for d in range(operand.ndim)]


def dropping_whole_windows(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps JAX's own rule for lowering one of the primitives."""

    def lower(context: mlir.LoweringRuleContext, operand: Any, indices: Any, updates: Any, **parameters: Any) -> Any:
        types: Any = context.avals_in
        numbers = parameters["dimension_numbers"]
        window, indexed = _window(types[0], types[2], numbers), numbers.scatter_dims_to_operand_dims
        if parameters["mode"] != lax.GatherScatterMode.FILL_OR_DROP or all(window[d] == 1 for d in indexed):
            return rule(context, operand, indices, updates, **parameters)
        # The largest value of a narrower type may be in range.
        wide = types[1].update(dtype=types[1].dtype if types[1].dtype.itemsize >= 4 else np.dtype(np.int32))

        def move(starts: jax.Array) -> jax.Array:
            starts = starts.astype(wide.dtype)
            last = jax.numpy.array([types[0].shape[d] - window[d] for d in indexed], wide.dtype)
            is_inside = (starts >= 0) & (starts <= lax.broadcast_to_rank(last, starts.ndim))
            return lax.select(is_inside, starts, lax.full_like(starts, np.iinfo(wide.dtype).max))

        only_indices = context.replace(primitive=None, avals_in=[types[1]], avals_out=[wide])
        (indices,) = mlir.lower_fun(move, multiple_results=False)(only_indices, indices)
        return rule(context.replace(avals_in=[types[0], wide, types[2]]), operand, indices, updates, **parameters)

    return lower
