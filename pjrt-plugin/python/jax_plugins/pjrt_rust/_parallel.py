"""Rules for operations on several devices that JAX has only for GPUs, or leaves to XLA's partitioner."""

import functools
from typing import Any

from ._patch import Feature
from ._rules import rule_of


def enable_pbroadcast(feature: Feature) -> None:
    from jax._src.lax import parallel

    feature.register(parallel.pbroadcast_p, rule_of("cuda", parallel.pbroadcast_p))
    if dynamic := getattr(parallel, "pbroadcast_dynamic_p", None):
        feature.register(dynamic, rule_of("cuda", dynamic))


def enable_send_and_receive(feature: Feature) -> None:
    from jax._src.lax import parallel

    send = rule_of("cuda", parallel.psend_p)

    def lower_send(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        # The rule checks the platform's name once more.
        return send(ctx.replace(module_context=ctx.module_context.replace(platforms=("cuda",))), *args, **kwargs)

    feature.register(parallel.psend_p, lower_send)
    feature.register(parallel.precv_p, rule_of("cuda", parallel.precv_p))


def enable_asynchronous_collectives(feature: Feature) -> None:
    """JAX's rules emit custom calls that only XLA reads. We run the whole collective at its start."""
    from jax._src.lax import parallel
    from jax.interpreters import mlir

    def start(collective: Any, ctx: Any, *args: Any, **kwargs: Any) -> Any:
        return mlir.lower_fun(functools.partial(collective.bind, **kwargs), collective.multiple_results)(ctx, *args)

    for name, primitive in vars(parallel).items():
        if name.endswith("_start_p"):
            feature.register(primitive, functools.partial(start, getattr(parallel, name.replace("_start_p", "_p"))))
        elif name.endswith("_done_p"):
            feature.register(primitive, lambda ctx, future: [future])


def enable_custom_partitioning(feature: Feature) -> None:
    """Lowers the function over whole arrays, as JAX does for one device, and leaves it to our partitioner."""
    from jax._src.custom_partitioning import custom_partitioning_p
    from jax.extend.core import jaxpr_as_fun
    from jax.interpreters import mlir

    def lower(ctx: Any, *args: Any, call: Any, **kwargs: Any) -> Any:
        return mlir.lower_fun(jaxpr_as_fun(call))(ctx, *args)

    feature.register(custom_partitioning_p, lower)
