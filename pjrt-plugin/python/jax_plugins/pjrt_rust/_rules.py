"""Chooses among JAX's lowering rules: those that `rust_cpu` and `rust_cuda` borrow, and those that `cpu` leaves out."""

from collections.abc import Callable
from typing import Any

import jax

from ._patch import Feature


def rule_of(platform: str, primitive: Any) -> Any:
    from jax._src.interpreters import mlir

    return mlir._platform_specific_lowerings[platform][primitive].rule


def _linalg_primitive(name: str) -> Any:
    from jax._src.lax import linalg

    return getattr(linalg, f"{name}_p")


def borrow(platform: str, *names: str) -> Callable[[Feature], None]:
    """Gives our platforms the rules that JAX has for another. Each emits one custom call, which our compiler reads."""

    def install(feature: Feature) -> None:
        for name in names:
            primitive = _linalg_primitive(name)
            feature.register(primitive, rule_of(platform, primitive))

    return install


def _prefer(feature: Feature, primitive: Any, preferred: Callable[..., Any]) -> None:
    """Gives `cpu` a rule that XLA:CPU could not follow. A program that may reach XLA keeps JAX's own."""
    from jax._src.interpreters import mlir

    own = (mlir._platform_specific_lowerings["cpu"].get(primitive) or mlir._lowerings[primitive]).rule

    def lower(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        rule = own
        with feature:
            module = ctx.module_context
            # A program for a GPU or TPU uses the CPU's rules for the parts that XLA runs on the host.
            if tuple(module.platforms) == ("cpu",) and not module.lowering_parameters.for_export:
                rule = preferred
        return rule(ctx, *args, **kwargs)

    feature.register(primitive, lower)


def enable_direct_permutations(feature: Feature) -> None:
    """The CPU's rule turns LU's pivots into a permutation with a loop. CUDA's is one custom call."""
    from jax.interpreters import mlir

    primitive = _linalg_primitive("lu_pivots_to_permutation")
    direct = rule_of("cuda", primitive)

    def lower(ctx: Any, pivots: Any, *, permutation_size: int) -> Any:
        # The CPU's loop counts a negative pivot from the end.
        wrap = mlir.lower_fun(lambda p: jax.numpy.where(p < 0, p + permutation_size, p), multiple_results=False)
        return direct(ctx, *wrap(ctx.replace(avals_out=ctx.avals_in), pivots), permutation_size=permutation_size)

    _prefer(feature, primitive, lower)


def enable_unpadded_pooling(feature: Feature) -> None:
    """The CPU's rule pads the operand first, to avoid a crash in XLA."""
    from jax._src.interpreters import mlir

    primitive = jax.lax.select_and_scatter_add_p
    _prefer(feature, primitive, mlir._lowerings[primitive].rule)


def drop_workarounds(*names: str) -> Callable[[Feature], None]:
    """Lets `cpu` use the portable rules of these primitives, in place of rules that suit only XLA's code generator."""

    def install(feature: Feature) -> None:
        from jax._src.interpreters import mlir

        rules = mlir._platform_specific_lowerings["cpu"]
        for primitive in list(rules):
            if primitive.name in names and primitive in mlir._lowerings:
                del rules[primitive]

    return install


def enable_spectra(feature: Feature) -> None:
    """The CPU's rules refuse `subset_by_index` and some algorithms. We have one algorithm, and slice its results."""
    from jax.interpreters import mlir

    def lenient(primitive: Any, take: Callable[..., Any]) -> Callable[..., Any]:
        rule = rule_of("cpu", primitive)

        def lower(*args: Any, **kwargs: Any) -> Any:
            if "algorithm" in kwargs:
                kwargs["algorithm"] = None
            subset = kwargs.get("subset_by_index")
            if subset is None:
                return rule(*args, **kwargs)
            kwargs["subset_by_index"] = None
            return mlir.lower_fun(lambda a: take(slice(*subset), *primitive.bind(a, **kwargs)))(*args)

        return lower

    def of_eigh(part: slice, vectors: Any, values: Any) -> list[Any]:
        return [vectors[..., part], values[..., part]]

    def of_svd(part: slice, values: Any, left: Any = None, right: Any = None) -> list[Any]:
        return [values[..., part]] if left is None else [values[..., part], left[..., part], right[..., part, :]]

    for primitive, take in (jax.lax.linalg.eigh_p, of_eigh), (jax.lax.linalg.svd_p, of_svd):
        feature.register(primitive, lenient(primitive, take))


def enable_tridiagonal_solve(feature: Feature) -> None:
    """JAX's portable rule does not pivot, and can be wrong. So without the CPU's rule a solve is an error."""
    try:
        borrow("cpu", "tridiagonal_solve")(feature)
    except Exception as error:
        message = feature.describe(error)

        def refuse(*args: Any, **kwargs: Any) -> Any:
            raise NotImplementedError(message)

        feature.register(jax.lax.linalg.tridiagonal_solve_p, refuse)
