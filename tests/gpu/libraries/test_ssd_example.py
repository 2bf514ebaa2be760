"""The example of a GluonCV SSD behind an endpoint finds what GluonCV itself does."""

import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from mxtrain.runtime.mxnet_import import mx
from tests.data.helpers import encoded, write
from tests.serving.helpers import Server
from tests.support import zoo_exports

pytestmark = [pytest.mark.torch, pytest.mark.container]
EXAMPLE = Path(__file__).parents[3] / "local_test/examples/ssd_endpoint.py"


@pytest.fixture(scope="module", autouse=True)
def _gpus():
    """The example needs no `mx.gpu()`."""


def example(*arguments):
    command = [sys.executable, EXAMPLE, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_boxes_are_gluoncvs_in_the_photos_own_pixels(tmp_path):
    photo = zoo_exports.photos(1, 512, 1024)[0].astype(np.uint8)
    scaled = cv2.resize(photo, (512, 512), interpolation=cv2.INTER_AREA)
    mx.random.seed(0)
    net = zoo_exports.zoo.get_model("ssd_512_mobilenet1.0_voc", pretrained_base=False)
    net.initialize()
    net.hybridize()
    pixels = zoo_exports.normalized(np.stack([scaled, 255 - scaled]))
    net(mx.nd.array(pixels))
    net.export(str(tmp_path / "random"))
    zoo_exports.calibrate(tmp_path / "random", {"data": pixels})
    net.collect_params().load(str(tmp_path / "random-0000.params"))
    net.save_parameters(str(tmp_path / "ssd.params"))
    example("export", tmp_path / "model", "--weights", tmp_path / "ssd.params")
    write(tmp_path / "street.png", encoded(photo))
    with Server(tmp_path / "model", flags=["--image-shape", "512"]) as server:
        url = f"http://127.0.0.1:{server.port}/invocations"
        lines = example("detect", tmp_path / "street.png", "--url", url, "--threshold", 0)
    found = list(map(json.loads, lines.splitlines()))

    files = (str(tmp_path / "model" / name) for name in ("model-symbol.json", "model-0000.params"))
    stock = mx.gluon.SymbolBlock.imports(next(files), ["data"], next(files))
    ids, scores, boxes = (each.asnumpy()[0] for each in stock(mx.nd.array(scaled[None])))
    assert len(found) == np.count_nonzero(scores >= 0) > 0
    assert found[0]["class"] == ids[0, 0]
    assert found[0]["score"] == pytest.approx(scores[0, 0], rel=1e-5)  # the server fuses layers
    np.testing.assert_allclose(found[0]["box"], boxes[0] * (2, 1, 2, 1), atol=0.51)
