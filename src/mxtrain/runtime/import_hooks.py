"""Calls a function when a module is imported, without importing it."""

import collections
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Hook = Callable[[Any], None]
_before: dict[str, list[Hook]] = collections.defaultdict(list)
_after: dict[str, list[Hook]] = collections.defaultdict(list)
_under_way: set[str] = set()


def before_import(name: str, hook: Hook) -> None:
    """Call `hook` with the still empty module, before the module's code runs."""
    _before[name].append(hook)
    _watch()


def after_import(name: str, hook: Hook) -> None:
    """Call `hook` once the module is imported, or immediately if it already is."""
    if name in sys.modules and name not in _under_way:
        hook(sys.modules[name])
    else:
        _after[name].append(hook)
        _watch()


def _watch() -> None:
    if _HookedImport not in sys.meta_path:
        sys.meta_path.insert(0, _HookedImport)


class _HookedImport:
    """A finder that delegates to the other finders, and runs the hooks around the import."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _before and name not in _after:
            return None
        # The finders of old versions of six and setuptools have no find_spec.
        others = (each for each in sys.meta_path if each is not cls and hasattr(each, "find_spec"))
        found = (each.find_spec(name, path, target) for each in others)
        if not (spec := next(filter(None, found), None)) or not spec.loader:
            return None
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            _under_way.add(name)
            try:
                for hook in _before[name]:
                    hook(module)
                execute(module)
            finally:
                _under_way.remove(name)
            for hook in _after[name]:
                hook(module)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
