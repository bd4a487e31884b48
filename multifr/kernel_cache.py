"""Numba's cache on disk: what a kernel is filed under, and where."""

import dis
import inspect
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from types import CodeType, ModuleType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def fingerprinted(function: Function, *options: Any) -> Function:
    """Goes under `njit(cache=True)` where a function reads a constant, a function or a class of another file.

    Numba builds those into the code, but watches only the function's own file. It names the cache's files after the
    function, so a digest of all that it reads goes into that name.
    """
    read = _reads([function, *options], function.__module__.partition(".")[0], set())
    function.__qualname__ = f"{function.__name__}_{sha256(repr(list(read)).encode()).hexdigest()[:16]}"
    return function


def _reads(value: Any, package: str, met: set[Any]) -> Iterator[str | bytes]:
    """The values of constants, and the source of `package`'s functions and classes with all that they read in turn."""
    value = getattr(value, "py_func", value)
    if isinstance(value, list | tuple):
        yield str(getattr(value, "_fields", len(value)))
        for part in value:
            yield from _reads(part, package, met)
    elif not (callable(value) or isinstance(value, ModuleType)):
        yield pickle.dumps(value)
    elif str(getattr(value, "__module__", "")).partition(".")[0] != package or value in met:
        yield getattr(value, "__name__", "")
    elif inspect.isclass(value):
        yield inspect.getsource(value)
    else:
        met.add(value)
        yield inspect.getsource(value)
        hints = [hint for hint in value.__annotations__.values() if inspect.isclass(hint)]
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = _parts(value.__code__, value.__globals__)
        yield from _reads([*parts, *enclosed, *hints, value.__defaults__], package, met)


def _parts(code: CodeType, names: dict[str, Any]) -> Iterator[Any]:
    """The code itself, the globals that it loads, and for `module.name` what that stands for."""
    # The source on disk may be a newer release's already.
    yield code.co_code, code.co_names, [value for value in code.co_consts if not isinstance(value, CodeType)]
    loaded = None
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            yield (loaded := names.get(step.argval))
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(loaded, ModuleType):
            yield (loaded := getattr(loaded, step.argval))
        elif isinstance(step.argval, CodeType):
            yield from _parts(step.argval, names)
        elif step.opname != "EXTENDED_ARG":
            loaded = None


def ensure_a_place() -> None:
    """Where Numba can write to none of its own places it refuses to load a kernel, so a command offers its home."""
    users = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "numba")
    places = [os.environ.get("NUMBA_CACHE_DIR"), Path(__file__).with_name("__pycache__"), users]
    if not any(_writable(place) for place in places if place):
        from multifr.settings import Settings

        home = Settings.load().home
        # Numba would make it readable by all.
        with suppress(OSError):
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.environ["NUMBA_CACHE_DIR"] = str(home / "kernel-cache")


def _writable(folder: str | Path) -> bool:
    # A user without a home is a RuntimeError.
    with suppress(OSError, RuntimeError):
        (folder := Path(folder).expanduser()).mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
        return True
    return False
