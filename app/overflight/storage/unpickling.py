"""Reads a joblib file that holds plain data, without importing or calling anything that it names.

Allowing numpy's own constructors is not sufficient: given a buffer or a forged dtype state, they
interpret bytes as object pointers. Each allowed name therefore resolves to a validating substitute.
"""

import io
import math
import pickle
import zlib
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

PLAIN_DTYPE_KINDS = frozenset("biufcmMOSU")  # every kind but the structured and user-defined ones
_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32


def load_plain_data(content: bytes) -> Any:
    """Raise pickle.UnpicklingError if `content` is malformed, or is not plain data."""
    try:
        if not content.startswith(pickle.PROTO):
            content = zlib.decompress(content, _ZLIB_OR_GZIP)
        return _PlainDataUnpickler(io.BytesIO(content)).load()
    except (pickle.UnpicklingError, MemoryError):
        raise
    except Exception as error:  # pickle documents no complete list for malformed input
        raise pickle.UnpicklingError(f"it is malformed ({type(error).__name__})") from error


class _ArrayHeader:
    """Substitute for joblib's NumpyArrayWrapper, which precedes an array's data in the stream."""


def _create_dtype(code: str, *_: object) -> np.dtype[Any]:
    dtype = np.dtype(code, copy=True)
    if not isinstance(code, str) or dtype.kind not in PLAIN_DTYPE_KINDS:
        raise pickle.UnpicklingError(f"the dtype {str(code)[:80]!r} is not plain data")
    return dtype


def _create_empty_array(*_: object) -> np.ndarray[Any, Any]:
    return np.empty(0)


def _create_array(
    data: bytes, dtype: np.dtype[Any], shape: tuple[int, ...], order: Any
) -> np.ndarray[Any, Any]:
    """`frombuffer` rejects the object dtype."""
    return np.frombuffer(data, _require_dtype(dtype)).reshape(shape, order=order).copy(order)


def _create_scalar(dtype: np.dtype[Any], data: bytes) -> Any:
    return _create_array(data, dtype, (), "C")[()] if data else _require_dtype(dtype).type()


def _require_dtype(dtype: object) -> np.dtype[Any]:
    """Only `_create_dtype` makes instances, whereas numpy would also accept a list of fields."""
    if not isinstance(dtype, np.dtype):
        raise pickle.UnpicklingError(f"it has a {type(dtype).__name__} in place of a dtype")
    return dtype


def _set_dtype_state(dtype: np.dtype[Any], state: tuple[Any, ...]) -> None:
    """Take the byte order and the time unit from `state`, and neither its fields nor its flags."""
    validated: Any = dtype
    if dtype.kind in "mM":
        unit, step = state[8][1][:2]
        validated = np.dtype(f"{dtype.kind}8[{step:d}{unit.decode()}]")
    dtype.__setstate__(validated.newbyteorder(state[1]).__reduce__()[2])  # type: ignore[attr-defined]


def _set_array_state(array: np.ndarray[Any, Any], state: tuple[Any, ...]) -> None:
    _, shape, dtype, _, data = state
    if _require_dtype(dtype).hasobject and len(data) != math.prod(shape):
        raise pickle.UnpicklingError("an object array's length does not match its shape")
    array.__setstate__(state)


_SUBSTITUTES: dict[tuple[str, str], object] = {
    ("joblib.numpy_pickle", "NumpyArrayWrapper"): _ArrayHeader,
    ("numpy", "dtype"): _create_dtype,
    ("numpy", "ndarray"): None,  # only ever an argument, which the substitutes ignore
    ("numpy._core.multiarray", "_reconstruct"): _create_empty_array,
    ("numpy._core.multiarray", "scalar"): _create_scalar,
    ("numpy._core.numeric", "_frombuffer"): _create_array,
}


class _PlainDataUnpickler(pickle._Unpickler):
    """The Python implementation, as in joblib: the C one cannot intercept the BUILD opcode."""

    stack: list[Any]

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self._stream = stream

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _SUBSTITUTES:
            qualified_name = f"{module}.{name}"[:80]
            raise pickle.UnpicklingError(f"it names {qualified_name!r}, which is not plain data")
        return _SUBSTITUTES[module, name]

    def _load_build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, _ArrayHeader):
            self.stack[-1] = self._read_array(state)
        elif isinstance(target, np.dtype):
            _set_dtype_state(target, state)
        elif isinstance(target, np.ndarray):
            _set_array_state(target, state)
        else:
            raise pickle.UnpicklingError(f"it sets the state of a {type(target).__name__}")

    def _read_array(self, header: dict[str, Any]) -> Any:
        dtype, shape = _require_dtype(header["dtype"]), header["shape"]
        if dtype.hasobject:  # joblib writes these as a nested pickle
            return _PlainDataUnpickler(self._stream).load()
        if header.get("numpy_array_alignment_bytes") is not None:
            padding_length = self._stream.read(1)[0]
            self._stream.read(padding_length)
        data = self._stream.read(math.prod(shape) * dtype.itemsize)
        array = _create_array(data, dtype, shape, header["order"])
        return array.astype(dtype.newbyteorder("="), copy=False)

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **pickle._Unpickler.dispatch,
        pickle.BUILD[0]: _load_build,
    }
