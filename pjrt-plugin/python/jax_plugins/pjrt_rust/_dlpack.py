"""DLPack for `rust_cpu`. jaxlib exchanges host tensors only with the platform named `cpu`, so arrays pass through that.

Both platforms view aligned host memory in place, so the detour copies nothing.
"""

import functools
from typing import Any

import jax

from ._patch import Feature, argument

_PLATFORM = "rust_cpu"


def _is_ours(array: Any) -> bool:
    devices = array.sharding.device_set
    return len(devices) == 1 and next(iter(devices)).platform == _PLATFORM


def _view_on(device: Any, array: Any) -> Any:
    # An array of 64-bit elements may outlive the block that allowed them. DLPack is neither traced nor a transfer.
    with jax.enable_x64(True), jax.ensure_compile_time_eval(), jax.transfer_guard("allow"):
        return jax.device_put(jax.device_get(array), device)


def enable_export(feature: Feature) -> None:
    from jax._src.array import ArrayImpl
    from jax._src.typing import DLDeviceType

    export = ArrayImpl.__dlpack__
    device_of = ArrayImpl.__dlpack_device__

    @functools.wraps(export)
    def export_ours_too(array: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_ours(array):
            array = _view_on(jax.local_devices(backend="cpu")[0], array)
        return export(array, *args, **kwargs)

    @functools.wraps(device_of)
    def device_of_ours_too(array: Any) -> Any:
        return (DLDeviceType.kDLCPU, 0) if _is_ours(array) else device_of(array)

    ArrayImpl.__dlpack__ = export_ours_too  # type: ignore[method-assign, assignment]
    ArrayImpl.__dlpack_device__ = device_of_ours_too  # type: ignore[method-assign, assignment]


def enable_import(feature: Feature) -> None:
    """An imported array is committed to its device. On `cpu` it would take all that is computed from it to XLA."""
    from jax._src import dlpack
    from jax.extend.backend import get_default_device

    def our_target(function: Any, position: int) -> Any:
        """Gives what finds the device of ours, if any, to which a call of `function` takes a host tensor."""
        wanted_of = argument(function, "device", position)
        source_of = argument(function, "dlpack_device", position + 1)

        def find(args: Any, kwargs: Any) -> Any:
            wanted = wanted_of(args, kwargs) or get_default_device()
            return wanted if source_of(args, kwargs).platform == "cpu" and wanted.platform == _PLATFORM else None

        return find

    check = dlpack._check_device
    place = dlpack._place_array
    target_of_check = our_target(check, 0)
    target_of_place = our_target(place, 1)

    @functools.wraps(check)
    def needing_no_copy(*args: Any, **kwargs: Any) -> None:
        with feature:
            if target_of_check(args, kwargs):
                return
        check(*args, **kwargs)

    @functools.wraps(place)
    def on_ours(array: Any, *args: Any, **kwargs: Any) -> Any:
        with feature:
            if target := target_of_place((array, *args), kwargs):
                # What is left for JAX to do is a copy or a format that was asked for.
                array, args = _view_on(target, array), (target, target, *args[2:])
        return place(array, *args, **kwargs)

    dlpack._check_device = needing_no_copy
    dlpack._place_array = on_ours  # type: ignore[assignment]
