"""Copies a host tensor that is imported through DLPack, where an older jaxlib cannot be trusted to.

That jaxlib asks for a copy in a way that its own client of the C API refuses, and that XLA:CPU may answer with a view.
"""

import ctypes
import types
from typing import Any

import jax
import numpy as np

from ._patch import Feature

_FIRST_SOUND_JAX = (0, 12, 2)
_REFUSAL = "does not support HostBufferSemantics"
_ALIGNMENT = 64
# From dlpack.h: where `dtype.code` lies in the struct of each kind of capsule, and the codes of NumPy's own types.
_TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
_UNSIGNED = 1
_NUMPY_TYPE_CODES = (0, _UNSIGNED, 2, 5, 6)


def enable(feature: Feature) -> None:
    if jax.__version_info__ >= _FIRST_SOUND_JAX:
        return
    from jax._src.lib import _jax

    to_buffer: Any = _jax.dlpack_managed_tensor_to_buffer

    def copying(capsule: Any, device: Any, stream: Any, copy: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not (copy and device.platform == "cpu"):
            try:
                return to_buffer(capsule, device, stream, copy, *args, **kwargs)
            except jax.errors.JaxRuntimeError as error:
                if device.platform != "cpu" or _REFUSAL not in str(error):
                    raise
        return to_buffer(_aligned_copy(capsule), device, stream, False, *args, **kwargs)

    _jax.dlpack_managed_tensor_to_buffer = copying  # type: ignore[assignment]


def _type_code(capsule: Any) -> ctypes.c_uint8:
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer_of = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    name = name_of(capsule)
    return ctypes.c_uint8.from_address(pointer_of(capsule, name) + _TYPE_CODE_OFFSETS[name])


def _aligned_copy(capsule: Any) -> Any:
    """Consumes the capsule. NumPy copies a type that it lacks, such as `bfloat16`, as unsigned integers."""
    code = _type_code(capsule).value
    if code not in _NUMPY_TYPE_CODES:
        _type_code(capsule).value = _UNSIGNED
    source = np.from_dlpack(types.SimpleNamespace(__dlpack__=lambda **_: capsule))
    memory = np.empty(source.nbytes + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    copy = np.ndarray(source.shape, source.dtype, memory, start)
    copy[...] = source
    copied = copy.__dlpack__()
    _type_code(copied).value = code
    return copied
