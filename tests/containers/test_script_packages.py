"""Scripts that rely on what AWS's images contained. No container here can reach a package index."""

import json
import shutil

import pytest

from tests.script import old_calls
from tests.script.helpers import write_code
from tests.support.containers import Containers

pytestmark = pytest.mark.container

FIT = """
    import mxnet as mx

    def fit(net, inputs, targets, loss):
        mx.random.seed(0)
        net.initialize(mx.init.Xavier())
        trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.1})
        for _ in range(200):
            with mx.autograd.record():
                value = loss(net(inputs), targets)
            value.backward()
            trainer.step(len(targets))
"""


def train(folder, blobs, code):
    """Run train.py as a job, and return what it wrote to result.json in the model folder."""
    options = [f"--volume={code}:/code:ro", "--env=AWS_EC2_METADATA_DISABLED=true"]
    program = {"sagemaker_program": "train.py", "sagemaker_submit_directory": "/code"}
    with Containers(folder / "job", blobs, hosts=1, **program) as job:
        assert job.start(options=options).wait() == [0], job.log()
        return json.loads((job.trees["algo-1"].model / "result.json").read_text())


def test_a_script_with_a_source_only_requirement_trains(tmp_path, blobs):
    package = {
        "setup.py": """
            from setuptools import Extension, setup
            setup(name="tripler", version="1.0", ext_modules=[Extension("tripler", ["tripler.cc"])])
        """,
        "tripler.cc": """
            #include <Python.h>
            static PyObject *triple(PyObject *, PyObject *x) {
                return PyFloat_FromDouble(3 * PyFloat_AsDouble(x));
            }
            static PyMethodDef methods[] = {{"triple", triple, METH_O}, {}};
            static PyModuleDef module = {PyModuleDef_HEAD_INIT, "tripler", nullptr, -1, methods};
            PyMODINIT_FUNC PyInit_tripler() { return PyModule_Create(&module); }
        """,
    }
    script = """
        import mxnet as mx, tripler
        from fit import fit

        inputs = [-1, 0, 1, 2]
        targets = [tripler.triple(x) for x in inputs]
        net = mx.gluon.nn.Dense(1)
        fit(net, mx.nd.array(inputs), mx.nd.array(targets), mx.gluon.loss.L2Loss())
        with open("/opt/ml/model/result.json", "w") as file:
            json.dump(float(net.weight.data().asscalar()), file)
    """
    requirements = "--no-index\n--find-links packages\ntripler==1.0\n"
    files = {"train.py": script, "fit.py": FIT, "requirements.txt": requirements}
    code = write_code(tmp_path / "code", files)
    write_code(tmp_path / "tripler-1.0", package)
    shutil.make_archive(code / "packages/tripler-1.0", "gztar", tmp_path, "tripler-1.0")
    assert train(tmp_path, blobs, code) == pytest.approx(3, abs=0.01)


def test_a_script_finds_the_packages_names_and_programs_of_aws_image(tmp_path, blobs):
    script = """
        import old_calls, shutil, subprocess
        import bokeh.plotting, imageio, mxnet as mx, pandas, plotly.express, s3fs, seaborn, shap
        import sagemaker.experiments, smclarify.bias.report, smdebug.mxnet, smexperiments.tracker
        from smdebug.trials import create_trial

        for program in "cmake curl g++ gcc git make unzip wget".split():
            assert shutil.which(program), program
        assert pandas.__version__ == "1.5.3"
        assert pandas.Timestamp("2021-01-01", freq="H").freq.name == "H"
        faults = old_calls.faults()
        assert faults == dict.fromkeys(old_calls.CALLS, ""), {k: v for k, v in faults.items() if v}
        subprocess.run(["aws", "--version"], check=True)
        pandas.DataFrame({"a": [1]}).to_parquet("/tmp/a.parquet")

        net = mx.gluon.nn.Dense(2)
        net.initialize(mx.init.Constant(7))
        hook = smdebug.mxnet.Hook("/tmp/tensors", save_all=True)
        hook.register_block(net)
        for _ in range(2):
            net(mx.nd.ones((1, 1)))
        hook.close()
        saved = create_trial("/tmp/tensors").tensor("dense0_output_0")
        with open("/opt/ml/model/result.json", "w") as file:
            json.dump(saved.value(0).tolist(), file)
    """
    code = write_code(tmp_path / "code", {"train.py": script})
    shutil.copy(old_calls.__file__, code)
    assert train(tmp_path, blobs, code) == [[7, 7]]
