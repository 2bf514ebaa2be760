"""Restores names that Python and its libraries have removed since AWS's images were built."""

import functools
import warnings

from mxtrain.runtime.import_hooks import after_import
from mxtrain.script.inside.old_names.table import OLD_NAMES


@functools.cache
def install() -> None:
    """Restore each module's names when it is imported, without importing any module now."""
    # pandas 1.5 would emit this warning for every sample that GluonTS reads.
    warnings.filterwarnings("ignore", r"(The 'freq' argument in )?Timestamp\b", FutureWarning)
    for module, names in OLD_NAMES.items():
        for name, entry in names.items():
            after_import(module, functools.partial(entry.restore, name))
