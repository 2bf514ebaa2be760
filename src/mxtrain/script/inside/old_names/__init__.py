"""Gives a script back the names that Python and its libraries have dropped since AWS's images."""

import functools
import warnings

from mxtrain.runtime.import_hooks import after_import
from mxtrain.script.inside.old_names.table import OLD_NAMES


@functools.cache
def install() -> None:
    """Restore each module's names once it is imported. This imports none of them."""
    # pandas 1.5 would say this for every sample that GluonTS reads.
    warnings.filterwarnings("ignore", r"(The 'freq' argument in )?Timestamp\b", FutureWarning)
    for module, names in OLD_NAMES.items():
        for name, entry in names.items():
            after_import(module, functools.partial(entry.restore, name))
