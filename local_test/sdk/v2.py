"""Jobs through SDK v2 in local mode. run.sh starts this: v2.py CASE IMAGE FOLDER.

FOLDER holds data/ and code/, and gets model.tar.gz. The serving cases run the manual's examples.
"""

import functools
import json
import os
import shutil
import socket
import sys
import tarfile
import traceback
from pathlib import Path

import numpy as np
import sagemaker.mxnet
from manual import for_local_mode, run_example
from sagemaker.estimator import Estimator
from sagemaker.local import LocalSession, local_session
from sagemaker.local.image import _SageMakerContainer
from sagemaker.mxnet import MXNet

case, image, folder = sys.argv[1:]
session = LocalSession(default_bucket="unused")
session._default_bucket = "unused"  # or deploy() would try to create it
session.config = {"local": {"local_code": True, "container_root": folder}}
common = {
    "image_uri": image,
    "role": "arn:aws:iam::111122223333:role/unused",
    "instance_type": "local",
    "output_path": f"file://{folder}",
    "sagemaker_session": session,
    "environment": {"AWS_EC2_METADATA_DISABLED": "true", "MXTRAIN_CPUS": "1"},
}
data = {"train": f"file://{folder}/data"}
here = (folder, for_local_mode(image, folder, "local"))


def built_in():
    hyperparameters = {"network": "mlp", "epochs": 8, "hidden_units": [64], "log_file": False}
    estimator = Estimator(instance_count=1, hyperparameters=hyperparameters, **common)
    estimator.fit(data)
    return estimator


def script(instances=1):
    MXNet(
        "module_checkpoints.py",
        source_dir=f"{folder}/code",
        hyperparameters={"epochs": 6},
        instance_count=instances,
        distribution={"parameter_server": {"enabled": instances > 1}},
        **common,
    ).fit(data)


def script_on_two():
    script(instances=2)


def function_on_two():
    built_in()
    earlier = Path(folder, "earlier")
    earlier.mkdir()
    shutil.move(f"{folder}/model.tar.gz", earlier)
    MXNet("fine_tune.py", source_dir=f"{folder}/code", instance_count=2, **common).fit(
        {**data, "model": f"file://{earlier}"}
    )


def endpoint():
    estimator = built_in()
    with tarfile.open(f"{folder}/output.tar.gz") as output:
        final = json.load(output.extractfile("data/metrics.json"))["final"]
    images, labels = validation_set()
    photos = [Path(folder, f"photos/{number}.pgm") for number in range(len(images))]
    photos[0].parent.mkdir()
    for photo, pixels in zip(photos, images, strict=True):
        photo.write_bytes(b"P5 8 8 255\n" + pixels.tobytes())
    shutil.copy(photos[0], f"{folder}/photo.jpg")
    np.savetxt(f"{folder}/table.csv", images.reshape(len(images), -1), "%d", ",")

    example = run_example("docs/sagemaker.md", "estimator.deploy", *here, estimator=estimator)
    predictor = example["predictor"]
    served = {"endpoint": [int(predictor.predict(str(each))["classes"][0]) for each in photos]}
    predictor.delete_endpoint()

    (results := Path(folder, "predictions")).mkdir()
    example = run_example("docs/sagemaker.md", "estimator.transformer", *here, estimator=estimator)
    replies = [json.loads((results / f"{photo.name}.out").read_text()) for photo in photos]
    served["batch transform"] = [np.argmax(reply["prediction"]) for reply in replies]

    table = {"content_type": "text/csv", "split_type": "Line"}
    example["transformer"].strategy = "MultiRecord"
    example["transformer"].transform(f"file://{folder}/table.csv", logs=False, **table)
    lines = (results / "table.csv.out").read_text().splitlines()
    served["batch transform of lines"] = [np.argmax(json.loads(line)) for line in lines]

    for way, digits in served.items():
        accuracy = np.mean(np.array(digits) == labels)
        print(f"Served by {way}: accuracy {accuracy:.6f}")
        assert accuracy == final["validation_accuracy"], final


def script_endpoint():
    shutil.copy(f"{folder}/code/with_handlers.py", f"{folder}/train.py")
    local = {key: common[key] for key in ("sagemaker_session", "output_path", "environment")}
    sagemaker.mxnet.MXNet = functools.partial(MXNet, **local)
    predictor = run_example("README.md", "estimator.deploy", *here)["predictor"]
    images, labels = validation_set()
    accuracy = np.mean(predictor.predict(images)["digits"] == labels)
    predictor.delete_endpoint()
    print(f"Served by the script's handlers: accuracy {accuracy:.6f}")
    assert f"Validation-accuracy={accuracy:.6f}" in Path(folder, "log").read_text()


def validation_set():
    with np.load(f"{folder}/data/digits.npz") as digits:
        return digits["x_test"], digits["y_test"]


def keep_endpoints_on_loopback():
    """The SDK would publish their port on every address of this machine."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        local = session.config["local"] | {"serving_port": free.getsockname()[1]}
    session.config = session.sagemaker_runtime_client.config = {"local": local}
    describe = _SageMakerContainer._create_docker_host

    def describe_on_loopback(*arguments, **options):
        service = describe(*arguments, **options)
        return service | {"ports": [f"127.0.0.1:{pair}" for pair in service.get("ports", ())]}

    _SageMakerContainer._create_docker_host = describe_on_loopback


keep_endpoints_on_loopback()
# The SDK would run `docker info` again for every request.
local_session.get_docker_host = functools.cache(local_session.get_docker_host)
cases = (built_in, script, script_on_two, function_on_two, endpoint, script_endpoint)
try:
    {each.__name__: each for each in cases}[case]()
except Exception:
    traceback.print_exc()
    os._exit(1)  # the SDK's thread would wait for its endpoint for ever
