"""The kinds of entry in the table of old names, and how each is restored."""

import ctypes
import functools
import gc
import importlib
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any


class Entry:
    def restore(self, path: str, module: ModuleType) -> None:
        """Restore `path`, which is a name in `module` or CLASS.NAME."""
        *parents, name = path.split(".")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # looking up a deprecated name warns
            try:
                self._restore(functools.reduce(getattr, parents, module), name, module)
            except (AttributeError, ImportError):
                return  # another version, or a script's own module of this name

    def _restore(self, owner: Any, name: str, module: ModuleType) -> None:
        raise NotImplementedError


class Value(Entry):
    """A constant, function or property that replaces a missing name."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def _restore(self, owner: Any, name: str, module: ModuleType) -> None:
        if not hasattr(owner, name):
            _set(owner, name, self._find(module))
        elif owner is module:  # a module __getattr__ may provide it, and warn on every use
            setattr(owner, name, getattr(owner, name))

    def _find(self, module: ModuleType) -> Any:
        return self._value


class Alias(Value):
    """The current name for the same object: NAME in the same module, MODULE:NAME, or MODULE:."""

    def _find(self, module: ModuleType) -> Any:
        other, _, path = self._value.rpartition(":")
        start = importlib.import_module(other) if other else module
        return functools.reduce(getattr, filter(None, path.split(".")), start)


class OldCall(Entry):
    """A function that no longer accepts `keyword`, or other arguments that it once took.

    `adapter` is called with the current function, followed by the caller's arguments.
    """

    def __init__(self, adapter: Callable[..., Any], keyword: str | None = None) -> None:
        self._adapter, self._keyword = adapter, keyword

    def _restore(self, owner: Any, name: str, module: ModuleType) -> None:
        function = getattr(owner, name)
        if self._keyword:
            import inspect  # slow, and every Python process of a script imports this module

            if self._keyword in inspect.signature(function).parameters:
                return

        @functools.wraps(function)
        def adapted(*args: Any, **kwargs: Any) -> Any:
            return self._adapter(function, *args, **kwargs)

        # So that pickle can find it, as in pool.map(pd.read_csv, files).
        adapted.__module__ = module.__name__
        adapted.__qualname__ = name if owner is module else f"{owner.__qualname__}.{name}"
        setattr(owner, name, adapted)


def renamed_keyword(old: str, new: str) -> OldCall:
    def adapter(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **{new if key == old else key: kwargs[key] for key in kwargs})

    return OldCall(adapter, old)


def _set(owner: Any, name: str, value: Any) -> None:
    try:
        setattr(owner, name, value)
    except TypeError:  # a class written in C shows its dict only through a read-only proxy
        gc.get_referents(vars(owner))[0][name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
