"""Jobs through SDK v3 in local mode. run.sh starts this: v3.py CASE IMAGE FOLDER.

FOLDER holds data/ and code/, and gets model.tar.gz. The script's case is the manual's example.
"""

import functools
import shutil
import sys
from pathlib import Path

import sagemaker.train
from manual import for_local_mode, run_example
from sagemaker.core.training.configs import Compute, InputData
from sagemaker.train.model_trainer import Mode, ModelTrainer

case, image, folder = sys.argv[1:]
root = Path(folder, "containers")
root.mkdir()
sagemaker.train.ModelTrainer = local_trainer = functools.partial(
    ModelTrainer,
    base_job_name="mxtrain",
    training_mode=Mode.LOCAL_CONTAINER,
    local_container_root=str(root),
    environment={"AWS_EC2_METADATA_DISABLED": "true", "MXTRAIN_CPUS": "1"},
)


def built_in():
    local_trainer(
        training_image=image,
        compute=Compute(instance_type="local_cpu", instance_count=1),
        hyperparameters={"network": "mlp", "epochs": 8, "hidden_units": [64], "log_file": False},
    ).train([InputData(channel_name="train", data_source=f"{folder}/data")])


def script_on_two():
    Path(folder, "src").mkdir()
    shutil.copy(f"{folder}/code/module_checkpoints.py", f"{folder}/src/train.py")
    changes = {"s3://BUCKET": folder, "instance_count=1": "instance_count=2"}
    changes = for_local_mode(image, folder, "local_cpu") | changes
    run_example("docs/sagemaker.md", "ModelTrainer", folder, changes)


{"built_in": built_in, "script_on_two": script_on_two}[case]()
shutil.copy(root / "compressed_artifacts/model.tar.gz", folder)
