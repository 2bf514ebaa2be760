"""Replacements for APIs removed from numpy, DGL, h5py, Matplotlib, scikit-learn and PyYAML."""

import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any


def alen(a: Any) -> int:
    import numpy as np

    return len(np.atleast_1d(a))


def asscalar(a: Any) -> Any:
    return a.item()


def copy_src(src: str, out: str) -> Any:
    return import_module("dgl.function").copy_u(src, out)


def copy_edge(edge: str, out: str) -> Any:
    return import_module("dgl.function").copy_e(edge, out)


def src_mul_edge(src: str, edge: str, out: str) -> Any:
    return import_module("dgl.function").u_mul_e(src, edge, out)


def whole_dataset(dataset: Any) -> Any:
    return dataset[()]


def open_or_create(
    function: Callable[..., None],
    /,
    file: Any,
    name: Any,
    mode: Any = None,
    *args: Any,
    **kwargs: Any,
) -> None:
    """Create a missing file when no mode is given, as h5py 2 did."""
    is_new = isinstance(name, str | os.PathLike) and not kwargs and not Path(name).exists()
    function(file, name, mode or ("a" if is_new else "r"), *args, **kwargs)


def attribute_as_written(function: Callable[..., Any], /, attributes: Any, name: str) -> Any:
    """Return bytes attributes as bytes. h5py 3 returns str, which breaks Keras's model loading."""
    import numpy as np

    h5py = import_module("h5py")
    value = function(attributes, name)
    kind = h5py.check_string_dtype(attributes.get_id(name).dtype)
    if not kind or kind.encoding != "ascii" or kind.length or isinstance(value, h5py.Empty):
        return value
    if isinstance(value, np.ndarray):
        return np.array([_as_bytes(each) for each in value.flat], bytes).reshape(value.shape)
    return _as_bytes(value)


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode(errors="surrogateescape") if isinstance(text, str) else text


def legend_handles(legend: Any) -> Any:
    return legend.legend_handles


def tostring_rgb(canvas: Any) -> bytes:
    import numpy as np

    return np.asarray(canvas.buffer_rgba())[..., :3].tobytes()


def use_style(function: Callable[..., Any], /, style: Any, *args: Any, **kwargs: Any) -> Any:
    from matplotlib.style import library

    def renamed(name: Any) -> Any:
        new = name.replace("seaborn", "seaborn-v0_8", 1) if isinstance(name, str) else None
        return new if new in library else name

    styles = style if isinstance(style, list | tuple) else [style]
    return function([renamed(each) for each in styles], *args, **kwargs)


def get_feature_names(estimator: Any, input_features: Any = None) -> list[str]:
    return list(estimator.get_feature_names_out(input_features))


def compute_class_weight(
    function: Callable[..., Any], /, class_weight: Any, *args: Any, **kwargs: Any
) -> Any:
    import numpy as np

    given = dict(zip(("classes", "y"), args, strict=False)) | kwargs
    return function(class_weight, **given | {"classes": np.asarray(given["classes"])})


def mean_squared_error(
    function: Callable[..., Any], /, *args: Any, squared: bool = True, **kwargs: Any
) -> Any:
    from sklearn import metrics

    return (function if squared else metrics.root_mean_squared_error)(*args, **kwargs)


def load_yaml(function: Callable[..., Any], /, stream: Any, Loader: Any = None) -> Any:
    import yaml

    return function(stream, Loader or yaml.FullLoader)
