"""Dataclasses of arrays and numbers, as one flat mapping of arrays. That is how a version is stored."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Arrays = Mapping[str, NDArray[Any]]
ENTRY = "-entry"

_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def flatten(part: Any, prefix: str = "") -> dict[str, NDArray[Any]]:
    named = part if isinstance(part, Mapping) else {field.name: getattr(part, field.name) for field in fields(part)}
    arrays: dict[str, NDArray[Any]] = {}
    for name, value in named.items():
        if is_dataclass(value) or isinstance(value, Mapping):
            arrays |= flatten(value, f"{prefix}{name}-")
            if isinstance(part, Mapping):
                # An entry may have no fields to show that it is there.
                arrays[f"{prefix}{name}{ENTRY}"] = np.ones(1, np.bool_)
        elif value is not None:
            arrays[prefix + name] = np.atleast_1d(value)
    return arrays


def restore(kind: type[T], arrays: Arrays, prefix: str = "", kinds: Mapping[str, type] | None = None) -> T:
    """Shares the arrays' memory, read-only. A field that is a mapping holds those of `kinds` that were stored."""

    def stored(path: str) -> bool:
        return any(key.startswith(f"{path}-") for key in arrays)

    values: dict[str, Any] = {}
    for field in fields(kind):  # type: ignore[arg-type]
        path, hint = prefix + field.name, _hints(kind)[field.name]
        if get_origin(hint) is Mapping:
            present = {name: each for name, each in (kinds or {}).items() if f"{path}-{name}{ENTRY}" in arrays}
            values[field.name] = {name: restore(each, arrays, f"{path}-{name}-") for name, each in present.items()}
        elif nested := next((option for option in (hint, *get_args(hint)) if is_dataclass(option)), None):
            values[field.name] = restore(nested, arrays, f"{path}-", kinds) if stored(path) else None  # type: ignore[arg-type]
        elif hint in (bool, int, float, str):
            values[field.name] = hint(arrays[path][0])
        elif path in arrays:
            # Slices of the memmap subclass are several times slower to make than those of a plain view.
            values[field.name] = view = np.asarray(arrays[path]).view()
            view.flags.writeable = False
        else:
            values[field.name] = None
    return kind(**values)
