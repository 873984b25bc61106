"""Lets a primitive that has no rule for `rust_cpu` use its rule for `cpu`, and for `rust_cuda` that for `cuda`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from ._patch import Feature, argument

_LENDERS = {"rust_cpu": "cpu", "rust_cuda": "cuda"}


class _BorrowedName(str):
    """The platform's name as a borrowed rule sees it. Rules often check the name, and choose their kernel by it."""

    ours: str


def real_module(module: Any) -> Any:
    """JAX's context of a module, with the name of the platform that it is really for."""
    if isinstance(module.platforms[0], _BorrowedName):
        return module.replace(platforms=(module.platforms[0].ours,))
    return module


def _borrowed(entry: Any, ours: str) -> Any:
    name = _BorrowedName(_LENDERS[ours])
    name.ours = ours
    rule: Callable[..., Any] = entry.rule

    def lower(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        # The rule leaves its tokens in `ctx`, so it must not get a copy.
        module = ctx.module_context
        if tuple(module.platforms) == (ours,):
            ctx.module_context = module.replace(platforms=(name,))
        try:
            return rule(ctx, *args, **kwargs)
        finally:
            ctx.module_context = module

    return dataclasses.replace(entry, rule=lower)


def enable(feature: Feature) -> None:
    from jax._src.interpreters import mlir

    look_up = mlir._get_lowering_rules
    primitive_of = argument(look_up, "primitive", 1)

    @functools.wraps(look_up)
    def also_for_ours(*args: Any, **kwargs: Any) -> Any:
        with feature:
            primitive = primitive_of(args, kwargs)
            if primitive not in mlir._lowerings:
                rules = mlir._platform_specific_lowerings
                for ours, lender in _LENDERS.items():
                    if primitive in rules[lender] and primitive not in rules[ours]:
                        rules[ours][primitive] = _borrowed(rules[lender][primitive], ours)
        return look_up(*args, **kwargs)

    mlir._get_lowering_rules = also_for_ours
