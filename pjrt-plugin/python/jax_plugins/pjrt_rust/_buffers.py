"""`jax.experimental.buffer_callback`, as an ordinary callback whose function fills arrays of ours.

jaxlib's own handler finds its function only on platforms that jaxlib knows, and only in a program whose other callbacks
are no transfers.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import numpy as np

from ._patch import Feature


class _Buffer:
    """Has the interface of JAX's `Buffer` on the CPU."""

    def __init__(self, array: Any, writeable: bool) -> None:
        self._array = array
        self.writeable = writeable
        self.dtype = array.dtype
        self.shape = array.shape
        self.ndim = array.ndim

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._array, dtype=dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


class _Context:
    """Has the interface of JAX's `ExecutionContext` on the CPU."""

    def __init__(self, stage: Any) -> None:
        self.stage = stage

    @property
    def stream(self) -> NoReturn:
        raise jax.errors.JaxRuntimeError("XLA FFI GPU context is not available: the buffers are in host memory")


def enable(feature: Feature) -> None:
    from jax._src.buffer_callback import buffer_callback_p
    from jax.experimental.buffer_callback import ExecutionStage
    from jax.interpreters import mlir

    context = _Context(ExecutionStage.EXECUTE)

    def lower(
        ctx: Any,
        *operands: Any,
        callback: Callable[..., Any],
        in_tree: Any,
        out_tree: Any,
        has_side_effect: bool,
        input_output_aliases: Sequence[tuple[int, int]],
        **_: Any,
    ) -> Any:
        result_avals = ctx.avals_out

        def on_host(*given: Any) -> list[Any]:
            inputs = list(given)
            outputs = [np.zeros(aval.shape, aval.dtype) for aval in result_avals]
            for operand, result in input_output_aliases:
                inputs[operand] = outputs[result] = np.array(inputs[operand])
            args, kwargs = in_tree.unflatten([_Buffer(array, writeable=False) for array in inputs])
            results = out_tree.unflatten([_Buffer(array, writeable=True) for array in outputs])
            if callback(context, results, *args, **kwargs) is not None:
                raise ValueError("buffer_callback callback must not return any values.")
            return outputs

        emitted = mlir.emit_python_callback(
            ctx, on_host, None, list(operands), ctx.avals_in, result_avals, has_side_effect=has_side_effect
        )
        return emitted[0]

    feature.register(buffer_callback_p, lower, cacheable=False)
