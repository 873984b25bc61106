"""Hands the gamma functions to our compiler whole, as composites named after their CHLO ops.

JAX would expand them first. Its `lgamma` and `digamma` then take many hundred ops each, its `polygamma` is wrong below
about -8.5, and its `zeta(2, inf)` is NaN.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

from ._patch import Feature


def _emit_composite(name: str, ctx: Any, *operands: Any) -> Any:
    """The composite's body is the CHLO op itself, so that an export means the same to any other compiler.

    `lax.composite` would not do: in a program with symbolic shapes, JAX 0.11.2 gives its body further parameters.
    """
    from jax.extend.mlir import ir
    from jax.extend.mlir.dialects import chlo, func, stablehlo

    module = ctx.module_context
    types = [operand.type for operand in operands]
    signature = ir.FunctionType.get(types, types[-1:])
    body = func.FuncOp(f"chlo.{name}", signature, visibility="private", ip=module.ip)  # type: ignore[call-arg]
    module.symbol_table.insert(body)
    with ir.InsertionPoint(body.add_entry_block()):
        func.return_([getattr(chlo, name)(*body.arguments)])
    return stablehlo.CompositeOp(types[-1:], operands, f"chlo.{name}", body.name.value).results  # type: ignore[call-arg]


def _is_static(shape: tuple[Any, ...]) -> bool:
    return all(isinstance(size, int) for size in shape)


@functools.cache
def _composite_rule(name: str) -> Callable[..., Any]:
    from jax.extend.core import Primitive
    from jax.interpreters import mlir

    composite = Primitive(f"chlo_{name}")
    composite.def_abstract_eval(lambda *operands: operands[-1])
    mlir.register_lowering(composite, functools.partial(_emit_composite, name))

    def apply(*operands: Any) -> Any:
        arrays = jax.numpy.broadcast_arrays(*operands)
        shape = arrays[0].shape
        if _is_static(shape):
            return composite.bind(*arrays)
        # jaxlib cannot give a composite's body its shapes once they are known, so this one takes scalars.
        return jax.lax.map(lambda scalars: composite.bind(*scalars), [x.ravel() for x in arrays]).reshape(shape)

    return mlir.lower_fun(apply, multiple_results=False)


def enable_polygamma(feature: Feature) -> None:
    """JAX's own rule gives wrong results, so a failure of ours is an error."""

    def lower(name: str, *args: Any, **kwargs: Any) -> Any:
        return _composite_rule(name)(*args, **kwargs)

    for name in "polygamma", "zeta":
        feature.register(getattr(jax.lax, f"{name}_p"), functools.partial(lower, name))


def enable_fast_gamma(feature: Feature) -> None:
    from jax._src.interpreters import mlir

    def lower(name: str, general: Callable[..., Any], ctx: Any, *args: Any, **kwargs: Any) -> Any:
        with feature:
            if _is_static(ctx.avals_in[0].shape):
                return _composite_rule(name)(ctx, *args, **kwargs)
        return general(ctx, *args, **kwargs)

    for name in "lgamma", "digamma":
        primitive = getattr(jax.lax, f"{name}_p")
        feature.register(primitive, functools.partial(lower, name, mlir._lowerings[primitive].rule))
