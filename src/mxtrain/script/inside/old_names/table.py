"""The table of old names: each module's removed names and their replacements."""

import math

from mxtrain.script.inside.old_names import of_others, of_pandas, of_pillow, of_python, of_scipy
from mxtrain.script.inside.old_names.entries import Alias, Entry, OldCall, Value, renamed_keyword


def _moved(module: str, names: str) -> dict[str, Entry]:
    return {name: Alias(f"{module}:{name}") for name in names.split()}


def _renamed(**names: str) -> dict[str, Entry]:
    return {old: Alias(new) for old, new in names.items()}


OLD_NAMES: dict[str, dict[str, Entry]] = {
    # Python
    "base64": _renamed(encodestring="encodebytes", decodestring="decodebytes"),
    "collections": _moved(
        "collections.abc",
        "AsyncGenerator AsyncIterable AsyncIterator Awaitable Callable Collection Container "
        "Coroutine Generator Hashable ItemsView Iterable Iterator KeysView Mapping MappingView "
        "MutableMapping MutableSequence MutableSet Reversible Sequence Set Sized ValuesView",
    ),
    "configparser": {
        "SafeConfigParser": Alias("ConfigParser"),
        "RawConfigParser.readfp": Alias("RawConfigParser.read_file"),
    },
    "fractions": {"gcd": Value(of_python.gcd)},
    "html.parser": {"HTMLParser.unescape": Value(of_python.unescape)},
    "inspect": {"ArgSpec": Value(of_python.ArgSpec), "getargspec": Value(of_python.getargspec)},
    "json": {"JSONDecoder.__init__": OldCall(of_python.without_encoding, "encoding")},
    "math": {"factorial": OldCall(of_python.factorial)},
    "random": {
        "seed": OldCall(of_python.seed),
        "sample": OldCall(of_python.sample),
        "shuffle": OldCall(of_python.shuffle, "random"),
    },
    "threading": {"Thread.isAlive": Alias("Thread.is_alive")},
    "time": _renamed(clock="process_time"),
    "xml.etree.ElementTree": {
        "Element.getchildren": Value(of_python.getchildren),
        "Element.getiterator": Value(of_python.getiterator),
        "ElementTree.getiterator": Value(of_python.getiterator),
    },
    # Libraries
    "numpy": {
        **_moved("builtins", "bool complex float int object str"),
        **_renamed(alltrue="all", sometrue="any", product="prod", cumproduct="cumprod"),
        **_renamed(float_="float64", complex_="complex128", string_="bytes_", bool8="bool_"),
        **_renamed(unicode_="str_", round_="round", trapz="trapezoid", row_stack="vstack"),
        **{name: Value(math.inf) for name in ("Inf", "Infinity", "infty", "PINF")},
        **{name: Value(math.nan) for name in ("NaN", "NAN")},
        "NINF": Value(-math.inf),
        "long": Value(int),
        "unicode": Value(str),
        "alen": Value(of_others.alen),
        "asscalar": Value(of_others.asscalar),
    },
    "pandas": {
        **_renamed(np="numpy:", datetime="datetime:datetime"),
        "Int64Index": Value(of_pandas.index_of("int64")),
        "UInt64Index": Value(of_pandas.index_of("uint64")),
        "Float64Index": Value(of_pandas.index_of("float64")),
        "read_csv": OldCall(of_pandas.read_text, "error_bad_lines"),
        "read_table": OldCall(of_pandas.read_text, "error_bad_lines"),
        "DataFrame.append": Value(of_pandas.append_rows),
        "DataFrame.as_matrix": Value(of_pandas.as_matrix),
        "DataFrame.drop": OldCall(of_pandas.drop),
        "DataFrame.iteritems": Alias("DataFrame.items"),
        "DataFrame.lookup": Value(of_pandas.lookup),
        "DataFrame.mad": Value(of_pandas.mad),
        "DataFrame.to_csv": renamed_keyword("line_terminator", "lineterminator"),
        "Series.append": Value(of_pandas.append_values),
        "Series.as_matrix": Value(of_pandas.as_matrix),
        "Series.is_monotonic": Alias("Series.is_monotonic_increasing"),
        "Series.iteritems": Alias("Series.items"),
        "Series.mad": Value(of_pandas.mad),
        "Index.is_monotonic": Value(property(of_pandas.is_monotonic)),
        "DatetimeIndex.week": Value(property(of_pandas.weeks_of_index)),
        "DatetimeIndex.weekofyear": Value(property(of_pandas.weeks_of_index)),
        "io.json.json_normalize": Alias("json_normalize"),
        "core.common.SettingWithCopyWarning": Alias("errors.SettingWithCopyWarning"),
    },
    "pandas.core.indexes.accessors": {
        "DatetimeProperties.week": Value(property(of_pandas.weeks_of_series)),
        "DatetimeProperties.weekofyear": Value(property(of_pandas.weeks_of_series)),
    },
    "pandas.tseries.offsets": _moved("pandas._libs.tslibs.offsets", "MonthOffset YearOffset"),
    "scipy": {
        **_moved(
            "numpy",
            "absolute arange argmax argmin argsort array asarray concatenate cos diag dot exp eye "
            "float32 float64 hstack inf interp isnan linspace mean nan ndarray ones pi random sin "
            "std sum vstack where zeros",
        ),
        **_moved("numpy.lib.scimath", "log log2 log10 sqrt"),
        **_moved("numpy.random", "rand randn"),
    },
    "scipy.integrate": _renamed(
        cumtrapz="cumulative_trapezoid", simps="simpson", trapz="trapezoid"
    ),
    "scipy.linalg": {**_moved("numpy", "tri tril triu"), "pinv2": Alias("pinv")},
    "scipy.misc": {"derivative": Value(of_scipy.derivative)},
    "scipy.ndimage.interpolation": _moved("scipy.ndimage", "affine_transform rotate shift zoom"),
    "scipy.signal": {
        **_moved(
            "scipy.signal.windows",
            "barthann bartlett blackman blackmanharris bohman boxcar chebwin cosine exponential "
            "flattop gaussian general_gaussian hamming hann kaiser nuttall parzen triang tukey",
        ),
        "hanning": Alias("windows.hann"),
    },
    "scipy.sparse": {"spmatrix.A": Value(property(of_scipy.dense))},
    "scipy.sparse.csr": _moved("scipy.sparse", "csr_matrix"),  # MXNet's nd.array looks this up
    "scipy.stats": {
        "binom_test": Value(of_scipy.binom_test),
        "itemfreq": Value(of_scipy.itemfreq),
        "median_absolute_deviation": Value(of_scipy.median_absolute_deviation),
    },
    "PIL.Image": _renamed(ANTIALIAS="LANCZOS", CUBIC="BICUBIC", LINEAR="BILINEAR"),
    "PIL.ImageDraw": {
        "ImageDraw.textsize": Value(of_pillow.textsize),
        "ImageDraw.multiline_textsize": Value(of_pillow.textsize),
    },
    "PIL.ImageFont": {
        "ImageFont.getsize": Value(of_pillow.getsize),
        "TransposedFont.getsize": Value(of_pillow.getsize),
        "FreeTypeFont.getsize": Value(of_pillow.getsize),
        "FreeTypeFont.getsize_multiline": Value(of_pillow.getsize_multiline),
        "FreeTypeFont.getoffset": Value(of_pillow.getoffset),
    },
    "dgl.function": {
        "copy_src": Value(of_others.copy_src),
        "copy_edge": Value(of_others.copy_edge),
        "src_mul_edge": Value(of_others.src_mul_edge),
    },
    "h5py": {
        "File.__init__": OldCall(of_others.open_or_create),
        "Dataset.value": Value(property(of_others.whole_dataset)),
        "AttributeManager.__getitem__": OldCall(of_others.attribute_as_written),
    },
    "matplotlib.axes": {"Axes.grid": renamed_keyword("b", "visible")},
    "matplotlib.backends.backend_agg": {
        "FigureCanvasAgg.tostring_rgb": Value(of_others.tostring_rgb)
    },
    "matplotlib.legend": {"Legend.legendHandles": Value(property(of_others.legend_handles))},
    "matplotlib.style": dict.fromkeys(("use", "context"), OldCall(of_others.use_style)),
    "sklearn.compose": {"ColumnTransformer.get_feature_names": Value(of_others.get_feature_names)},
    "sklearn.feature_extraction": {
        "DictVectorizer.get_feature_names": Value(of_others.get_feature_names)
    },
    "sklearn.feature_extraction.text": {
        "CountVectorizer.get_feature_names": Value(of_others.get_feature_names)
    },
    "sklearn.metrics": {"mean_squared_error": OldCall(of_others.mean_squared_error, "squared")},
    "sklearn.preprocessing": {
        "OneHotEncoder.__init__": renamed_keyword("sparse", "sparse_output"),
        "OneHotEncoder.get_feature_names": Alias("OneHotEncoder.get_feature_names_out"),
        "PolynomialFeatures.get_feature_names": Value(of_others.get_feature_names),
    },
    "sklearn.utils.class_weight": {"compute_class_weight": OldCall(of_others.compute_class_weight)},
    "urllib3.util.retry": {
        "Retry.__init__": renamed_keyword("method_whitelist", "allowed_methods")
    },
    "yaml": dict.fromkeys(("load", "load_all"), OldCall(of_others.load_yaml)),
}
