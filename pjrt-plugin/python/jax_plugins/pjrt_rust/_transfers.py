"""Lowers a Python callback to a `send` for each argument and a `recv` for each result.

jaxlib collects what is sent, calls the function once it has every argument, and answers the `recv` ops.
"""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir
from jaxlib.xla_client import Shape

from . import _borrowing

# The types of channel in StableHLO's specification.
_DEVICE_TO_HOST = 2
_HOST_TO_DEVICE = 3


def emit(
    ctx: Any,
    callback: Callable[..., Any],
    token: Any,
    operands: Sequence[Any],
    operand_avals: Sequence[Any],
    result_avals: Sequence[Any],
    partitioned: bool,
) -> tuple[list[Any], Any, None]:
    """Takes and gives what JAX's `emit_python_callback` does."""
    module = _borrowing.real_module(ctx.module_context)
    backend = module.get_backend()
    if not all(isinstance(size, int) for aval in (*operand_avals, *result_avals) for size in aval.shape):
        raise NotImplementedError(f"a Python callback with symbolic shapes is not supported on {backend.platform}")
    if partitioned and result_avals:
        raise ValueError("a callback with `partitioned=True` cannot have results")

    on_host = _keeping_x64(_checking_results(callback, result_avals))
    sent_shapes = [_shape(aval) for aval in operand_avals]
    if not operands:
        # Only a send sets the callback off.
        operands = [mlir.ir_constant(np.float32(0))]
        sent_shapes = [Shape.array_shape(np.dtype(np.float32), ())]
        on_host = _without_arguments(on_host)
    axes = module.axis_context
    if partitioned and isinstance(axes, mlir.ShardingContext) and axes.num_devices > 1:
        operands, sent_shapes = _own_shards(operands, sent_shapes)
        on_host = _on_shards(on_host)

    is_host_transfer = ir.BoolAttr.get(True)
    if token is None:
        token = stablehlo.create_token()
    send_channels = [module.new_channel() for _ in operands]
    for operand, channel in zip(operands, send_channels, strict=True):
        handle = stablehlo.ChannelHandle.get(channel, _DEVICE_TO_HOST)
        token = stablehlo.SendOp([operand], token, handle, is_host_transfer=is_host_transfer).result

    results, received_shapes, recv_channels = [], [], []
    for aval in result_avals:
        if not _has_data(aval):
            results.append(mlir.ir_constant(np.zeros(aval.shape, aval.dtype)))
            continue
        channel = module.new_channel()
        handle = stablehlo.ChannelHandle.get(channel, _HOST_TO_DEVICE)
        types = [mlir.aval_to_ir_type(module, aval), token.type]
        result, token = stablehlo.RecvOp(types, token, handle, is_host_transfer=is_host_transfer).results
        results.append(result)
        received_shapes.append(_shape(aval))
        recv_channels.append(channel)

    module.add_host_callback(
        backend.make_python_callback_from_host_send_and_recv(
            on_host, sent_shapes, received_shapes, send_channels, recv_channels, serializer=pickle.dumps
        )
    )
    return results, token, None


def _has_data(aval: Any) -> bool:
    return aval.size > 0 and aval.dtype != jax.dtypes.float0


def _shape(aval: Any) -> Any:
    """The shape of the array that holds a value on a device."""
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.extended):
        from jax._src.core import physical_aval

        aval = physical_aval(aval)
    return Shape.array_shape(np.dtype(bool) if aval.dtype == jax.dtypes.float0 else aval.dtype, aval.shape)


def _checking_results(callback: Callable[..., Any], avals: Sequence[Any]) -> Callable[..., Any]:
    """jaxlib trusts the shapes of what a callback returns. The errors begin as they do on JAX's own platforms."""
    has_data = [_has_data(aval) for aval in avals]

    def call(*arrays: Any) -> tuple[Any, ...]:
        returned = callback(*arrays)
        if len(returned) != len(avals):
            raise RuntimeError(f"Mismatched number of outputs from callback: {len(returned)}, not {len(avals)}")
        results = []
        for i, aval in enumerate(avals):
            result = np.asarray(returned[i])
            if result.dtype != aval.dtype:
                result = result.astype(jax.dtypes.canonicalize_dtype(result.dtype))
            if result.shape != aval.shape:
                raise RuntimeError(f"Incorrect output shape for return value #{i}: {result.shape}, not {aval.shape}")
            if result.dtype != aval.dtype:
                raise RuntimeError(f"Incorrect output dtype for return value #{i}: {result.dtype}, not {aval.dtype}")
            if has_data[i]:
                results.append(result)
        return tuple(results)

    return call


def _keeping_x64(callback: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.enable_x64` is local to a thread, and a callback may run on a worker, which would round its arguments."""
    is_enabled = jax.enable_x64.value

    def call(*arrays: Any) -> Any:
        if jax.enable_x64.value == is_enabled:
            return callback(*arrays)
        with jax.enable_x64(is_enabled):
            return callback(*arrays)

    return call


def _without_arguments(callback: Callable[[], Any]) -> Callable[..., Any]:
    return lambda _: callback()


def _own_shards(operands: Sequence[Any], shapes: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Replaces each operand by the two results of the partitioner's `OwnTile`, which every device sends.

    jaxlib needs the shapes now, and only the compiler will know the shards'. So a shard comes padded to the shape of
    the whole array, and its own dimensions follow it.
    """
    values, value_shapes = [], []
    for operand, shape in zip(operands, shapes, strict=True):
        rank = len(shape.dimensions())
        types = [operand.type, ir.RankedTensorType.get([rank], ir.IntegerType.get_signless(64))]
        values.extend(stablehlo.CustomCallOp(types, [operand], "OwnTile").results)
        value_shapes.extend([shape, Shape.array_shape(np.dtype(np.int64), (rank,))])
    return values, value_shapes


def _on_shards(callback: Callable[..., Any]) -> Callable[..., Any]:
    def call(*sent: Any) -> Any:
        shards = []
        for padded, dimensions in zip(sent[::2], sent[1::2], strict=True):
            shards.append(padded[(*map(slice, dimensions), ...)].copy())
        return callback(*shards)

    return call
