"""Hands the gamma functions to our compiler whole, as composites named after their CHLO ops.

JAX would expand them first. Its `lgamma` and `digamma` then take many hundred ops each, its `polygamma` is wrong below
about -8.5, and its `zeta(2, inf)` is NaN.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

from ._patch import Feature


@functools.cache
def _composite_rule(name: str) -> Callable[..., Any]:
    """The composite's body is the CHLO op itself, so that an export means the same to any other compiler."""
    from jax.extend.core import Primitive
    from jax.extend.mlir.dialects import chlo
    from jax.interpreters import mlir

    body = Primitive(f"chlo_{name}")
    body.def_abstract_eval(lambda *operands: operands[-1])
    mlir.register_lowering(body, lambda _, *operands: [getattr(chlo, name)(*operands)])
    composite = jax.lax.composite(lambda *operands: body.bind(*operands), f"chlo.{name}")
    return mlir.lower_fun(lambda *operands: composite(*jax.numpy.broadcast_arrays(*operands)), multiple_results=False)


def enable_polygamma(feature: Feature) -> None:
    """JAX's own rule gives wrong results, so a failure of ours is an error."""

    def lower(name: str, *args: Any, **kwargs: Any) -> Any:
        return _composite_rule(name)(*args, **kwargs)

    for name in "polygamma", "zeta":
        feature.register(getattr(jax.lax, f"{name}_p"), functools.partial(lower, name))


def enable_fast_gamma(feature: Feature) -> None:
    from jax._src.interpreters import mlir

    def lower(name: str, general: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with feature:
            return _composite_rule(name)(*args, **kwargs)
        return general(*args, **kwargs)

    for name in "lgamma", "digamma":
        primitive = getattr(jax.lax, f"{name}_p")
        feature.register(primitive, functools.partial(lower, name, mlir._lowerings[primitive].rule))
