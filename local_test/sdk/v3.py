"""Jobs through SDK v3 in local mode. run.sh starts this: v3.py CASE IMAGE FOLDER.

FOLDER holds data/ and code/, and gets model.tar.gz.
"""

import shutil
import sys
from pathlib import Path

from sagemaker.core.training.configs import Compute, InputData, SourceCode
from sagemaker.train.model_trainer import Mode, ModelTrainer

case, image, folder = sys.argv[1:]
root = Path(folder, "containers")
root.mkdir()
cases = {
    "built_in": {
        "compute": Compute(instance_type="local_cpu", instance_count=1),
        "hyperparameters": {"network": "mlp", "epochs": 8, "hidden_units": [64], "log_file": False},
    },
    "script_on_two": {
        "compute": Compute(instance_type="local_cpu", instance_count=2),
        "hyperparameters": {"epochs": 6},
        # With `exec`, mxtrain takes the place of the SDK's shell, which passes no signals on.
        "source_code": SourceCode(
            source_dir=f"{folder}/code", command="exec mxtrain launch module_checkpoints.py"
        ),
    },
}
ModelTrainer(
    training_image=image,
    base_job_name="mxtrain",
    training_mode=Mode.LOCAL_CONTAINER,
    local_container_root=str(root),
    environment={"AWS_EC2_METADATA_DISABLED": "true", "MXTRAIN_CPUS": "1"},
    **cases[case],
).train([InputData(channel_name="train", data_source=f"{folder}/data")])
shutil.copy(root / "compressed_artifacts/model.tar.gz", folder)
