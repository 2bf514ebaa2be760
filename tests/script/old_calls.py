"""A use of every old name, and its result on Python 3.8 with the packages of AWS's last image.

As a program it prints, as JSON, what went wrong with each. It runs on that Python too, which is
how to check a new expectation; a few names, such as `time.clock`, need an earlier image's.
"""

import importlib
import importlib.util
import io
import json
import math
import pickle
import sys
import warnings

CALLS = {}
"""MODULE:NAME, and a function of that module and what it should return."""
TEXT = "a,b\n1,2\n3,4,5\n6,7\n"
XML = "<a><b/><c><b/></c></a>"


def calls(module, table):
    CALLS.update({f"{module}:{name}": case for name, case in table.items()})


def each(module, use, table):
    """`use` gets what the name stands for."""
    for name, result in table.items():
        calls(module, {name: (lambda found, name=name: use(getattr(found, name)), result)})


def applied(module, arguments, table):
    each(module, lambda function: function(*arguments), table)


def coroutine():
    async def nothing():
        pass

    closed = nothing()
    closed.close()
    return closed


async def async_generator():
    yield


for name, member in {
    **dict.fromkeys(["AsyncGenerator", "AsyncIterable", "AsyncIterator"], async_generator()),
    **dict.fromkeys(["Awaitable", "Coroutine"], coroutine()),
    **dict.fromkeys(["Collection", "Container", "Iterable", "Reversible", "Sized"], ()),
    **dict.fromkeys(["Generator", "Iterator"], (x for x in ())),
    **dict.fromkeys(["Mapping", "MutableMapping"], {}),  # noqa: RUF024
    **dict.fromkeys(["KeysView", "MappingView"], {}.keys()),
    **{"Callable": len, "ItemsView": {}.items(), "ValuesView": {}.values(), "Sequence": ""},
    **{"MutableSequence": [], "MutableSet": set(), "Set": frozenset()},
}.items():
    each(
        "collections", lambda kind, x=member: [isinstance(y, kind) for y in (x, 1)], {name: [1, 0]}
    )
each("collections", lambda kind: [isinstance(x, kind) for x in (1, [])], {"Hashable": [1, 0]})


def read_options(parser, method):
    getattr(parser, method)(io.StringIO("[a]\nb = c"))
    return parser.get("a", "b")


def shuffled(random):
    items = [1, 2, 3, 4]
    random.shuffle(items, lambda: 0.3)
    return items


def tags(elements):
    return [element.tag for element in elements]


applied("base64", [b"YQ=="], {"encodestring": b"WVE9PQ==\n", "decodestring": b"a"})
calls("configparser", {
    "SafeConfigParser": (lambda m: read_options(m.SafeConfigParser(), "read_file"), "c"),
    "RawConfigParser.readfp": (lambda m: read_options(m.ConfigParser(), "readfp"), "c"),
})  # fmt: skip
calls("fractions", {"gcd": (lambda m: [m.gcd(-4, 6), m.gcd(4, -6)], [2, -2])})
calls("html.parser", {"HTMLParser.unescape": (lambda m: m.HTMLParser().unescape("&lt;"), "<")})
calls("inspect", {
    "ArgSpec": (lambda m: m.ArgSpec(1, 2, 3, 4).keywords, 3),
    "getargspec": (lambda m: m.getargspec(lambda a, b=1, **c: 0), [["a", "b"], None, "c", [1]]),
})  # fmt: skip
calls(
    "json", {"JSONDecoder.__init__": (lambda m: m.loads("1", encoding="utf-8", parse_int=str), "1")}
)
calls("random", {
    "sample": (lambda m: sorted(m.sample({1: 0, 2: 0}.keys(), k=2)), [1, 2]),
    "shuffle": (shuffled, [4, 3, 1, 2]),
})  # fmt: skip
calls("threading", {"Thread.isAlive": (lambda m: m.current_thread().isAlive(), True)})
calls("time", {"clock": (lambda m: 0 < m.clock() <= m.process_time(), True)})
calls("xml.etree.ElementTree", {
    "Element.getchildren": (lambda m: tags(m.XML(XML).getchildren()), ["b", "c"]),
    "Element.getiterator": (lambda m: tags(m.XML(XML).getiterator("b")), ["b", "b"]),
    "ElementTree.getiterator": (lambda m: tags(m.parse(io.StringIO(XML)).getiterator()), [*"abcb"]),
})  # fmt: skip


def array(*args):
    return importlib.import_module("numpy").array(*args)


each("numpy", lambda kind: array([1], kind).dtype.kind, {
    "bool": "b", "bool8": "b", "complex": "c", "complex_": "c", "float": "f", "float_": "f",
    "int": "i", "long": "i", "object": "O", "str": "U", "string_": "S", "unicode": "U",
    "unicode_": "U",
})  # fmt: skip
each("numpy", str, dict.fromkeys(["Inf", "Infinity", "infty", "PINF"], "inf"))
each("numpy", str, {"NINF": "-inf", "NaN": "nan", "NAN": "nan"})
applied("numpy", [[2.25, 0, 3]], {
    "alltrue": False, "sometrue": True, "product": 0, "cumproduct": [2.25, 0, 0], "alen": 3,
    "round_": [2, 0, 3], "trapz": 2.625, "row_stack": [[2.25], [0], [3]],
})  # fmt: skip
each("numpy", lambda function: repr(function(array([2]))), {"asscalar": "2"})


def frame(pd):
    return pd.DataFrame({"a": [1, 2, 6], "b": [4.0, 5.0, 9.0]})


def appended(pd):
    rows = frame(pd)[:1].append({"a": 7, "c": "x"}, ignore_index=True)
    rows = rows.append(pd.Series({"a": 8}, name="named")).append([{"a": 9}]).append(frame(pd)[2:])
    return [list(rows), list(rows.index), rows["a"]]


def dates(pd):
    return pd.to_datetime(["2021-01-03", "2021-01-04"])


def days():
    pd = importlib.import_module("pandas")
    return pd.Series(dates(pd))


def typed_index(kind):
    index = kind([1, 2], name="x")
    return [str(index.dtype), index.name, isinstance(index, kind), isinstance(index.map(str), kind)]


def read_leniently(read):
    read = pickle.loads(pickle.dumps(read))  # noqa: S301 (as a pool of processes does)
    table = read(io.StringIO(TEXT), sep=",", error_bad_lines=False, warn_bad_lines=False)
    column = read(io.StringIO("1\n2"), header=None, prefix="x", squeeze=True)
    return [table["b"], column.name, column]


each("pandas", typed_index, {
    f"{kind}64Index": [f"{kind.lower()}64", "x", True, False] for kind in ("Int", "UInt", "Float")
})  # fmt: skip
each("pandas", read_leniently, dict.fromkeys(["read_csv", "read_table"], ([2, 7], "x0", [1, 2])))
calls("pandas", {
    "np": (lambda pd: pd.np.arange(2), [0, 1]),
    "datetime": (lambda pd: pd.datetime(2021, 1, 3).weekday(), 6),
    "DataFrame.append": (appended, [[*"abc"], [0, 1, "named", 0, 2], [1, 7, 8, 9, 6]]),
    "DataFrame.as_matrix": (lambda pd: frame(pd).as_matrix(["b"]), [[4], [5], [9]]),
    "DataFrame.drop": (lambda pd: frame(pd).drop("a", 1).drop(0).values, [[5], [9]]),
    "DataFrame.iteritems": (lambda pd: next(frame(pd).iteritems()), ["a", [1, 2, 6]]),
    "DataFrame.lookup": (lambda pd: frame(pd).lookup([0, 2], ["b", "a"]), [4, 6]),
    "DataFrame.mad": (lambda pd: [frame(pd).mad(), frame(pd).mad(1)], [[2, 2], [1.5] * 3]),
    "DataFrame.to_csv": (lambda pd: frame(pd)[:1].to_csv(line_terminator="|"), ",a,b|0,1,4.0|"),
    "Series.append": (lambda pd: frame(pd).a.append(pd.Series([0])), [1, 2, 6, 0]),
    "Series.as_matrix": (lambda pd: frame(pd).a.as_matrix(), [1, 2, 6]),
    "Series.is_monotonic": (lambda pd: [(n * frame(pd).a).is_monotonic for n in (1, -1)], [1, 0]),
    "Series.iteritems": (lambda pd: next(frame(pd).b.iteritems()), [0, 4]),
    "Series.mad": (lambda pd: frame(pd).a.mad(), 2),
    "Index.is_monotonic": (lambda pd: [dates(pd)[::n].is_monotonic for n in (1, -1)], [1, 0]),
    "DatetimeIndex.week": (lambda pd: dates(pd).week, [53, 1]),
    "DatetimeIndex.weekofyear": (lambda pd: dates(pd).weekofyear.values - 1, [52, 0]),
    "io.json.json_normalize": (lambda pd: [*pd.io.json.json_normalize({"a": {"b": 1}})], ["a.b"]),
    "core.common.SettingWithCopyWarning": (
        lambda pd: issubclass(pd.core.common.SettingWithCopyWarning, Warning), True
    ),
})  # fmt: skip
calls("pandas.core.indexes.accessors", {
    "DatetimeProperties.week": (lambda _: days().dt.week, [53, 1]),
    "DatetimeProperties.weekofyear": (lambda _: days().dt.weekofyear, [53, 1]),
})  # fmt: skip
calls("pandas.tseries.offsets", {
    "MonthOffset": (lambda m: [issubclass(x, m.MonthOffset) for x in (m.MonthEnd, m.Day)], [1, 0]),
    "YearOffset": (lambda m: [issubclass(x, m.YearOffset) for x in (m.YearEnd, m.Day)], [1, 0]),
})  # fmt: skip

applied("scipy", [[3, -1, 4]], {
    "absolute": [3, 1, 4], "argmax": 2, "argmin": 1, "argsort": [1, 0, 2], "array": [3, -1, 4],
    "asarray": [3, -1, 4], "isnan": [False] * 3, "mean": 2, "std": 2.1602, "sum": 6,
})  # fmt: skip
applied("scipy", [2], {
    "arange": [0, 1], "cos": math.cos(2), "sin": math.sin(2), "exp": math.exp(2), "log2": 1,
    "eye": [[1, 0], [0, 1]], "ones": [1, 1], "zeros": [0, 0], "log": 0.6931, "log10": 0.301,
})  # fmt: skip
applied("scipy", [[[1, 2], [3, 4]]], {
    "concatenate": [1, 2, 3, 4], "hstack": [1, 2, 3, 4], "vstack": [[1, 2], [3, 4]], "diag": [1, 4]
})  # fmt: skip
applied("scipy", [[0, 1], [0, 2], [4, 8]], {"interp": [4, 6], "where": [4, 2]})
applied("scipy", [[1, 2], [3, 4]], {"dot": 11})
applied("scipy", [0, 1, 3], {"linspace": [0, 0.5, 1]})
applied("scipy", [-4], {"sqrt": 2j})
each("scipy", lambda kind: kind(1).nbytes, {"float32": 4, "float64": 8})
each("scipy", lambda make: make(3).shape, {"ndarray": [3], "rand": [3], "randn": [3]})
each("scipy", lambda value: f"{value:.2f}", {"inf": "inf", "nan": "nan", "pi": "3.14"})
each("scipy", lambda random: random.RandomState(0).randint(9), {"random": 5})
applied("scipy.integrate", [[0, 1, 4]], {"cumtrapz": [0.5, 3], "simps": 8 / 3, "trapz": 3})
applied("scipy.linalg", [2], {"tri": [[1, 0], [1, 1]]})
applied("scipy.linalg", [[[1, 2], [3, 4]]], {
    "tril": [[1, 0], [3, 4]], "triu": [[1, 2], [0, 4]], "pinv2": [[-2, 1], [1.5, -0.5]]
})  # fmt: skip
each("scipy.misc", lambda find: [find(lambda x: x**3, 2, 0.5, n, order=5) for n in (1, 3)], {
    "derivative": [12, 6]
})  # fmt: skip
applied("scipy.ndimage.interpolation", [[[1, 2]], 180], {"rotate": [[2, 1]]})
applied("scipy.ndimage.interpolation", [[1, 4], 1], {"shift": [0, 1]})
applied("scipy.ndimage.interpolation", [[1, 4], 2], {"zoom": [1, 2, 3, 4]})
applied("scipy.ndimage.interpolation", [[1, 2, 3], [[2]]], {"affine_transform": [1, 3, 0]})
each("scipy.signal", lambda window: window(7)[1], {
    "barthann": 0.27, "bartlett": 0.3333, "blackman": 0.13, "blackmanharris": 0.0556,
    "bohman": 0.109, "boxcar": 1, "cosine": 0.6235, "exponential": 0.1353, "flattop": -0.0513,
    "hamming": 0.31, "hann": 0.25, "hanning": 0.25, "nuttall": 0.0613, "parzen": 0.1574,
    "triang": 0.5, "tukey": 0.75,
})  # fmt: skip
each("scipy.signal", lambda window: window(7, 2)[1], {"gaussian": 0.6065, "kaiser": 0.7184})
each("scipy.signal", lambda window: window(7, 50)[1], {"chebwin": 0.4196})
each("scipy.signal", lambda window: window(7, 1, 2)[1], {"general_gaussian": 0.6065})
calls("scipy.sparse", {"spmatrix.A": (lambda m: m.csr_matrix([[0, 2]]).A, [[0, 2]])})
each("scipy.sparse.csr", lambda kind: kind([[0, 2]]).indices, {"csr_matrix": [1]})
calls("scipy.stats", {
    "binom_test": (lambda m: [m.binom_test(1, 4), m.binom_test([1, 3])], [0.625, 0.625]),
    "itemfreq": (lambda m: m.itemfreq([5, 7, 5]), [[5, 2], [7, 1]]),
    "median_absolute_deviation": (lambda m: m.median_absolute_deviation([1, 3, 9]), 2.9652),
})  # fmt: skip


def resized(method):
    from PIL import Image

    return Image.frombytes("L", (4, 1), bytes([0, 200, 40, 90])).resize((3, 1), method).tobytes()


def outline_font():
    import matplotlib
    from PIL import ImageFont

    file = f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSansMono.ttf"
    return ImageFont.truetype(file, 20, layout_engine=0)


def bitmap_font(fonts):
    return getattr(fonts, "load_default_imagefont", fonts.load_default)()


def canvas(drawing):
    return drawing.Draw(importlib.import_module("PIL.Image").new("L", (1, 1)))


each("PIL.Image", lambda method: list(resized(method)), {
    "ANTIALIAS": [65, 129, 59], "CUBIC": [59, 125, 68], "LINEAR": [60, 120, 75]
})  # fmt: skip
calls("PIL.ImageDraw", {
    "ImageDraw.textsize": (lambda m: canvas(m).textsize("dog", outline_font()), [36, 23]),
    "ImageDraw.multiline_textsize": (
        lambda m: canvas(m).multiline_textsize("a\ndog", font=outline_font(), spacing=2), [36, 40]
    ),
})  # fmt: skip
calls("PIL.ImageFont", {
    "ImageFont.getsize": (lambda m: bitmap_font(m).getsize("dog"), [18, 11]),
    "TransposedFont.getsize": (lambda m: m.TransposedFont(bitmap_font(m), 2).getsize("a"), [11, 6]),
    "FreeTypeFont.getsize": (lambda _: outline_font().getsize("dog", stroke_width=1), [38, 25]),
    "FreeTypeFont.getsize_multiline": (lambda _: outline_font().getsize_multiline("a\n"), [12, 42]),
    "FreeTypeFont.getoffset": (lambda _: outline_font().getoffset("a"), [0, 8]),
})  # fmt: skip


def gathered(message):
    import dgl
    import mxnet as mx

    graph = dgl.graph(([0, 1], [1, 0]))
    graph.ndata["h"], graph.edata["w"] = mx.nd.array([[2], [3]]), mx.nd.array([[5], [7]])
    graph.update_all(message, dgl.function.sum("m", "sum"))
    return graph.ndata["sum"].asnumpy().ravel()


def stored(h5py):
    file = h5py.File(io.BytesIO(), "w")
    file["numbers"] = [1, 2]
    file.attrs.update({"bytes": b"a", "text": "b", "list": [b"c", b"d"], "number": 1})
    return file


def styled(style):
    import matplotlib

    with matplotlib.rc_context():
        style.use("seaborn-darkgrid")
        return matplotlib.rcParams["axes.facecolor"]


def painted(backend):
    from matplotlib.figure import Figure

    surface = backend.FigureCanvasAgg(Figure((2, 1), dpi=1, facecolor="red"))
    surface.draw()
    return surface.tostring_rgb()


def legend_colours(legends):
    from matplotlib.figure import Figure

    axes = Figure().add_subplot()
    legend = legends.Legend(axes, axes.plot([0], color="red"), ["a"])
    return [handle.get_color() for handle in legend.legendHandles]


def encoder(preprocessing):
    from sklearn.base import clone

    return clone(preprocessing.OneHotEncoder(sparse=False)).fit([["a"], ["b"]])


def column_names(compose):
    from sklearn.preprocessing import OneHotEncoder

    return (
        compose.ColumnTransformer([("one", OneHotEncoder(), [0])]).fit([["a"]]).get_feature_names()
    )


def seeded(random):
    import datetime

    import numpy

    seeds = [3, numpy.int64(3), datetime.date(2020, 1, 1), datetime.date(2020, 1, 1)]
    first, second, third, fourth = (random.seed(seed) or random.random() for seed in seeds)
    return [first, second, third == fourth]


def created_with_no_mode(h5py):
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(f"{folder}/new.h5") as file:
            file["numbers"] = [1, 2]
        with h5py.File(f"{folder}/new.h5") as file:
            return file["numbers"][()]


def has_grid(_):
    from matplotlib.figure import Figure

    axes = Figure().add_subplot()
    axes.grid(b=True)
    return axes.get_xgridlines()[0].get_visible()


def styled_for_a_while(style):
    import matplotlib

    with style.context("seaborn-darkgrid"):
        return matplotlib.rcParams["axes.facecolor"]


calls("dgl.function", {
    "copy_src": (lambda m: gathered(m.copy_src(src="h", out="m")), [3, 2]),
    "copy_edge": (lambda m: gathered(m.copy_edge(edge="w", out="m")), [7, 5]),
    "src_mul_edge": (lambda m: gathered(m.src_mul_edge(src="h", edge="w", out="m")), [21, 10]),
})  # fmt: skip
calls("h5py", {
    "Dataset.value": (lambda m: stored(m)["numbers"].value, [1, 2]),
    "AttributeManager.__getitem__": (
        lambda m: [*stored(m).attrs.values(), stored(m).attrs["list"].dtype.kind],
        [b"a", [b"c", b"d"], 1, "b", "S"],
    ),
})  # fmt: skip
calls(
    "matplotlib.backends.backend_agg", {"FigureCanvasAgg.tostring_rgb": (painted, b"\xff\0\0" * 2)}
)
calls("matplotlib.legend", {"Legend.legendHandles": (legend_colours, ["red"])})
calls("matplotlib.style", {"use": (styled, "#EAEAF2")})
calls("sklearn.feature_extraction.text", {
    "CountVectorizer.get_feature_names": (
        lambda m: m.TfidfVectorizer().fit(["to be"]).get_feature_names(), ["be", "to"]
    )
})  # fmt: skip
each("sklearn.metrics", lambda error: [error([0], [3]), error([0], [3], squared=False)], {
    "mean_squared_error": [9, 3]
})  # fmt: skip
calls("sklearn.preprocessing", {
    "OneHotEncoder.__init__": (lambda m: encoder(m).transform([["b"]]), [[0, 1]]),
    "OneHotEncoder.get_feature_names": (
        lambda m: encoder(m).get_feature_names().tolist(), ["x0_a", "x0_b"]
    ),
    "PolynomialFeatures.get_feature_names": (
        lambda m: m.PolynomialFeatures().fit([[1]]).get_feature_names(["a"]), ["1", "a", "a^2"]
    ),
})  # fmt: skip
calls("urllib3.util.retry", {
    "Retry.__init__": (lambda m: m.Retry(method_whitelist=["PUT"]).new().allowed_methods, ["PUT"])
})  # fmt: skip
calls("yaml", {
    "load": (lambda m: m.load("!!python/tuple [1, a]"), [1, "a"]),
    "load_all": (lambda m: list(m.load_all("1\n---\na")), [1, "a"]),
})  # fmt: skip
applied("math", [5.0], {"factorial": 120})
calls("random", {"seed": (seeded, [0.23796462709189137, 0.23796462709189137, True])})
calls("h5py", {"File.__init__": (created_with_no_mode, [1, 2])})
calls("matplotlib.axes", {"Axes.grid": (has_grid, True)})
calls("matplotlib.style", {"context": (styled_for_a_while, "#EAEAF2")})
calls("sklearn.compose", {"ColumnTransformer.get_feature_names": (column_names, ["one__x0_a"])})
each("sklearn.utils.class_weight", lambda weigh: weigh("balanced", [0, 1], [0, 0, 0, 1]), {
    "compute_class_weight": [2 / 3, 2]
})  # fmt: skip
calls("sklearn.feature_extraction", {
    "DictVectorizer.get_feature_names": (
        lambda m: m.DictVectorizer().fit([{"a": "x"}]).get_feature_names(), ["a=x"]
    )
})  # fmt: skip


def is_near(found, expected):
    found = found.tolist() if hasattr(found, "tolist") else found
    if isinstance(expected, (list, tuple)):
        return len(found) == len(expected) and all(map(is_near, found, expected))
    return found == expected or (
        isinstance(expected, (int, float)) and abs(found - expected) < 1e-4
    )


def fault(name):
    use, expected = CALLS[name]
    try:
        found = use(importlib.import_module(name.partition(":")[0]))
        return "" if is_near(found, expected) else f"{found!r} in place of {expected!r}"
    except Exception as error:
        return repr(error)


def faults():
    """For every name whose package is installed. An empty text means no fault."""
    warnings.simplefilter("ignore")
    packages = {name: name.replace(":", ".").partition(".")[0] for name in CALLS}
    return {name: fault(name) for name in CALLS if importlib.util.find_spec(packages[name])}


if __name__ == "__main__":
    json.dump(faults(), sys.stdout)
