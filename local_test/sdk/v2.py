"""Jobs through SDK v2 in local mode. run.sh starts this: v2.py CASE IMAGE FOLDER.

FOLDER holds data/ and code/, and gets model.tar.gz.
"""

import shutil
import sys
from pathlib import Path

from sagemaker.estimator import Estimator
from sagemaker.local import LocalSession
from sagemaker.mxnet import MXNet

case, image, folder = sys.argv[1:]
session = LocalSession(default_bucket="unused")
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


def built_in():
    hyperparameters = {"network": "mlp", "epochs": 8, "hidden_units": [64], "log_file": False}
    Estimator(instance_count=1, hyperparameters=hyperparameters, **common).fit(data)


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


{each.__name__: each for each in (built_in, script, script_on_two, function_on_two)}[case]()
