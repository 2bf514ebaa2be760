import base64
import html.parser
import io
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

import mxtrain
from mxtrain.job.files import PARTIAL_SUFFIX
from mxtrain.report.page import write_report
from mxtrain.runtime.mxnet_import import mx
from tests.support.data import make_blobs
from tests.support.jobs import local, metrics_of

NAMES = np.array(['<b>&"', "=1+1", "é</td><script>"])
X, Y = make_blobs(60)
NOISY = np.random.default_rng(0).integers(3, size=60)


class Page(html.parser.HTMLParser):
    def __init__(self, output):
        super().__init__()
        self.text = (output / "output/data/report.html").read_text()
        self.tags, self.tables, self.sources, self._in_cell = set(), [], [], False
        self.charts = {}
        self.feed(self.text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        found = dict(attributes)
        if found.get("src", "").startswith("data:image/svg+xml;"):
            self.charts[found["alt"]] = base64.b64decode(found["src"].partition(",")[2]).decode()
        else:
            self.sources += [found[name] for name in ("src", "href") if name in found]
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        if self._in_cell:
            self.tables[-1][-1][-1] += data


@pytest.mark.slow
def test_two_hosts_give_the_metrics_of_the_exported_model_and_names_stay_text(tmp_path):
    np.savez(tmp_path / "<i>.npz", x_train=X, y_train=NAMES[Y], x_test=X, y_test=NAMES[NOISY])
    output = tmp_path / "out"
    local(output, {"train": tmp_path / "<i>.npz"}, hosts=2, network="mlp", epochs=2, lr=0.01)
    files = [str(output / "model" / name) for name in ("model-symbol.json", "model-0000.params")]
    scores = mx.gluon.SymbolBlock.imports(files[0], "data", files[1])(mx.nd.array(X)).asnumpy()
    guesses, page = scores.argmax(axis=1), Page(output)
    matrix, by_class, *_ = page.tables
    assert matrix[0][1:] == [row[0] for row in by_class[1:]] == NAMES.tolist()
    counts = [[int(cell or 0) for cell in row[1:]] for row in matrix[1:]]
    assert counts == metrics.confusion_matrix(NOISY, guesses).tolist()
    expected = np.transpose(metrics.precision_recall_fscore_support(NOISY, guesses)[:3])
    assert np.float64([row[2:] for row in by_class[1:]]) == pytest.approx(expected, abs=6e-4)

    worst = np.argmax(scores.max(axis=1) * (guesses != NOISY))
    picture = Image.open(io.BytesIO(base64.b64decode(page.sources[0].partition(",")[2])))
    assert (np.array(picture) == X[worst, 0]).all()
    assert f"&lt;i&gt;.npz (x_test), sample {worst}<" in page.text
    assert all(source.startswith("data:image/") for source in page.sources)
    assert not page.tags & {"script", "link", "i"}
    assert '<b>&"' not in page.text
    assert list(page.charts) == [
        *("Loss", "Accuracy", "AUC", "Balanced accuracy", "Macro F1", "Mean average precision"),
        *("Learning rate", "Samples per second"),
        "Time waiting for data (%)",
    ]


def test_clusters_are_shown_with_their_samples(tmp_path):
    tiny = {
        "encoder_units": "8,1",
        "autoencoder_steps": 30,
        "refine_steps": 2,
        "update_interval": 2,
    }
    tiny |= {"algorithm": "dec", "num_clusters": 2, "lr": 0.01, "normalization": "data"}
    mxtrain.fit(None, (X, NAMES[Y * 0]), output=tmp_path, **tiny)
    page = Page(tmp_path)
    assert page.text.count("100% labelled &lt;b&gt;&amp;&#34;") == 2
    assert len(page.sources) == 28
    assert page.charts["The embedding"].count("<use ") == len(X)


def test_many_classes_are_cut_to_the_worst(tmp_path):
    pair = np.eye(250), np.arange(250)
    mxtrain.fit("mlp", pair, pair, output=tmp_path, epochs=1)
    page = Page(tmp_path)
    assert [len(table) for table in page.tables[:2]] == [31, 201]
    assert "the 30 classes with the most mistakes, out of 250" in page.text


def test_a_report_that_cannot_be_written_fails_no_job(tmp_path, caplog):
    (tmp_path / f"output/data/report.html{PARTIAL_SUFFIX}").mkdir(parents=True)
    (tmp_path / "output/tensorboard").touch()
    mxtrain.fit("mlp", (X, Y), (X, Y), output=tmp_path, epochs=1)
    assert metrics_of(tmp_path)["status"] == "completed"
    assert "The report was not written" in caplog.text
    assert "Could not write TensorBoard events" in caplog.text


def report(folder, values, metric="score", **changes):
    history = [
        {"epoch": epoch, "seconds": 1.0, f"validation_{metric}": value}
        for epoch, value in enumerate(values)
    ]
    given = {"title": "t", "status": "completed", "stages": [""], "final": {"step": 1}}
    given |= {"metric_titles": {}, "settings": [], "sections": [], **changes}
    write_report(folder / "output/data", history=history, **given)
    return Page(folder)


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize(
    "values", [[0.0], [1.0, 1.0], [np.nan, 2.0, np.inf, -3e38], [1e-45, 0.0], [np.nan], []]
)
def test_a_curve_has_a_marker_for_each_finite_value(tmp_path, values):
    chart = report(tmp_path, values).charts.get("Score", "")
    assert len(re.findall("<use [^>]*fill: #2563b0", chart)) == np.isfinite(values).sum()


@pytest.mark.filterwarnings("error::UserWarning")
def test_users_text_stays_text_everywhere(tmp_path):
    text = r"<i>$\猫$ {{ 1 }}"
    rows = [(text, text, text)]
    given = {"title": text, "metric_titles": {text: text}, "settings": rows, "sections": [text]}
    page = report(tmp_path, [1.0], text, final={"step": 1, text: 1.0}, **given)
    assert "i" not in page.tags
    assert list(page.charts) == [text]
    assert page.tables[0][1] == [text] * 3


@pytest.mark.slow
def test_matplotlib_is_imported_late_and_needs_no_home_folder(tmp_path):
    (tmp_path / "home").touch()
    program = """
import sys, mxtrain.training.session, mxtrain.tasks.classify.report, mxtrain.tasks.dec.report
assert not {"matplotlib", "jinja2", "tensorboardX"} & set(sys.modules)
print(mxtrain.report.charts.line_chart([[(0, 1)]]))
"""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "MPL"))}
    environment["HOME"] = str(tmp_path / "home")
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert (done.stderr, done.stdout[:14]) == (b"", b"data:image/svg")


def test_a_notebooks_style_is_neither_used_nor_changed(tmp_path):
    import matplotlib

    with matplotlib.rc_context({"text.usetex": True}):
        assert ">epoch<" in report(tmp_path, [1.0]).charts["Score"]
        assert matplotlib.rcParams["text.usetex"]
