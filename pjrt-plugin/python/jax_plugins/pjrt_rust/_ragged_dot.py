"""Makes JAX emit `chlo.ragged_dot`, as for a TPU. Its portable rule multiplies each row by every group's matrix."""

from typing import Any

import jax
import jax.numpy as jnp

from ._patch import PLATFORMS, Feature
from ._rules import rule_of


def enable(feature: Feature) -> None:
    from jax._src.interpreters import mlir
    from jax._src.lax.lax import ragged_dot_general_p as primitive

    by_groups = rule_of("tpu", primitive)
    portable = mlir._lowerings[primitive].rule

    def lower(ctx: Any, *args: Any, **params: Any) -> Any:
        rule = portable
        with feature:
            if _is_only_for_us(ctx.module_context) and all(map(_has_fixed_size, ctx.avals_in)):
                lhs, rhs, _ = ctx.avals_in
                dtype = ctx.avals_out[0].dtype
                if lhs.dtype == rhs.dtype and not jnp.issubdtype(dtype, jnp.complexfloating):
                    rule = by_groups
                else:
                    rule = mlir.lower_fun(lambda *xs, **params: with_one_real_type(dtype, *xs, **params), False)
        return rule(ctx, *args, **params)

    def with_one_real_type(dtype: Any, lhs: Any, rhs: Any, sizes: Any, **params: Any) -> Any:
        """jaxlib crashes when it serialises the op with complex operands."""
        lhs, rhs = lhs.astype(dtype), rhs.astype(dtype)
        params["preferred_element_type"] = lhs.real.dtype

        def product(x: Any, y: Any) -> Any:
            return primitive.bind(x, y, sizes, **params)

        if not jnp.iscomplexobj(lhs):
            return product(lhs, rhs)
        real = product(lhs.real, rhs.real) - product(lhs.imag, rhs.imag)
        return jax.lax.complex(real, product(lhs.real, rhs.imag) + product(lhs.imag, rhs.real))

    feature.register(primitive, lower)


def _is_only_for_us(module: Any) -> bool:
    """A program for `cpu` may reach XLA if it is exported, or is the part of a GPU's program that runs on the host."""
    if set(module.platforms) <= set(PLATFORMS):
        return True
    return tuple(module.platforms) == ("cpu",) and not module.lowering_parameters.for_export


def _has_fixed_size(array: Any) -> bool:
    """jaxlib cannot serialise the op with no groups, or with a symbolic number of them."""
    return all(isinstance(dim, int) and dim > 0 for dim in array.shape)
