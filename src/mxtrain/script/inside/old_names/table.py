"""The table of old names: for each module, what it has lost and what stands in."""

from mxtrain.script.inside.old_names.entries import Alias, Entry, Value

OLD_NAMES: dict[str, dict[str, Entry]] = {
    "collections": {
        name: Alias(f"collections.abc:{name}")
        for name in ("Callable", "Iterable", "Mapping", "MutableMapping", "Sequence")
    },
    "numpy": {kind.__name__: Value(kind) for kind in (bool, complex, float, int, object, str)},
}
