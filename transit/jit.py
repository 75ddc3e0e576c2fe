"""Numba compilation of the sequential code.

A *kernel* is a cached entry point that Python calls. A *step* is a small function that is inlined into kernels.
This is the only module that uses Numba's undocumented compiler options and dispatcher attributes.
"""

import hashlib
import logging
import re
from collections.abc import Callable, Iterator
from enum import EnumMeta
from functools import cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])
Settings = TypeVar("Settings")

# Widens a stored index, because a step is compiled again for each integer width that it is called with.
to_int64 = cast("Callable[[int], int]", np.int64)

# Compiled code never allocates, so it needs no reference counting (Numba's NRT) on the arrays that it passes.
_njit: Any = numba.njit  # its type stub omits the options used here
_compiler = partial(_njit, _nrt=False, error_model="numpy", no_cfunc_wrapper=True)

_MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def compile_step(function: Function) -> Function:
    """Compile a function that only compiled code calls. It is inlined, which avoids copying its arguments."""
    return _compiler(no_cpython_wrapper=True, forceinline=True)(function)


def compile_fused_step(function: Function) -> Function:
    """Compile a step that never receives NaN, and may use fused multiply-add instructions."""
    return _compiler(no_cpython_wrapper=True, forceinline=True, fastmath={"contract", "nnan", "nsz"})(function)


def compile_kernel(function: Function) -> Function:
    """Compile an entry point and cache its machine code. Define it below the steps and constants that it uses."""
    dispatcher = _compiler(nogil=True)(function)
    # Numba checks only the kernel's source file for changes, so the cache name has to cover everything else.
    function.__qualname__ += f"_{compute_cache_key(dispatcher)}"
    try:
        dispatcher.enable_caching()
    except RuntimeError:
        _warn_missing_cache()
    return dispatcher


@cache
def _warn_missing_cache() -> None:
    logging.getLogger(__name__).warning(
        "No cache directory is writable, so every start compiles the engine again."
        " Set NUMBA_CACHE_DIR to a writable directory to start faster."
    )


def create_settings_record(settings: Settings) -> Settings:
    """Return the numeric fields of the dataclass `settings` as a float64 record for compiled code.

    The result is typed as the dataclass, because compiled code reads the same attributes from it.
    """
    numbers = {name: value for name, value in vars(settings).items() if isinstance(value, int | float)}
    return np.array([tuple(numbers.values())], np.dtype([(name, "f8") for name in numbers], align=True))[0]


def compute_cache_key(dispatcher: Any) -> str:
    """Hash what Numba compiles into `dispatcher`: the code, options and constants of it and of every callee."""
    return hashlib.sha256(repr(_describe_value(dispatcher, set())).encode()).hexdigest()[:12]


def _describe_value(value: Any, visited: set[FunctionType]) -> Any:
    """Return nested lists of literals that are equal in every process for an equal `value`."""
    if type(value) in (int, float, str, bytes, bool):
        return value
    if is_jitted(value):
        parts = [value.py_func, value.targetoptions]
    elif hasattr(value, "__wrapped__"):  # an intrinsic wraps the function that generates its code
        parts = [value.__wrapped__]
    elif isinstance(value, FunctionType):
        if value in visited:
            return value.__name__
        visited.add(value)
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = [value.__code__, value.__defaults__, closure, *_iterate_globals(value)]
    elif isinstance(value, CodeType):
        parts = [value.co_code, repr(value.co_names + value.co_varnames), value.co_consts]
    elif isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, np.ndarray | np.void):
        return [repr(value.dtype), value.shape, value.tobytes()]
    elif isinstance(value, EnumMeta):
        parts = [dict(value.__members__)]
    elif isinstance(value, dict):
        parts = sorted(value.items(), key=repr)
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif isinstance(value, tuple | list):
        parts = [*getattr(value, "_fields", ()), *value]
    else:
        return [_MEMORY_ADDRESS.sub("", repr(value)), getattr(value, "_fields", None)]
    return [_describe_value(part, visited) for part in parts]


def _iterate_globals(function: FunctionType) -> Iterator[Any]:
    """Yield the globals that `function` references, and the attributes that it references on imported modules."""
    names = [name for name in _iterate_names(function.__code__) if name != function.__name__]
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        if not isinstance(value, ModuleType):
            yield value
            continue
        for attribute in (vars(value)[name] for name in names if name in vars(value)):
            # Numba has its own implementation of a library's function, and never reads the Python one.
            if is_jitted(attribute) or not (callable(attribute) or isinstance(attribute, ModuleType)):
                yield attribute


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)
