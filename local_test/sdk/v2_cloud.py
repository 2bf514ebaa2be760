"""The manual's jobs that local mode cannot run: v2_cloud.py CASE IMAGE FOLDER.

The SDK builds and validates each request, which is recorded instead of sent. One trial of the
tuning job then runs in the image, with the hyperparameters that SageMaker would give it.
"""

import functools
import json
import re
import subprocess
import sys
from pathlib import Path

import boto3
from botocore.awsrequest import AWSResponse
from manual import run_example
from sagemaker.estimator import Estimator
from sagemaker.tuner import HyperparameterTuner

_, image, folder = sys.argv[1:]
requests = []


def record(model, params, **_):
    if model.name.startswith("Create") and model.service_model.service_name == "sagemaker":
        requests.append(json.loads(params["body"]))
    return AWSResponse("", 200, {}, None), {"Account": "111122223333"}


def docker(*arguments):
    command = ["docker", "run", "--rm", "--network=none", *arguments]
    return subprocess.check_output(command, text=True)


boto3.setup_default_session()
boto3.DEFAULT_SESSION.events.register("before-call", record)
for kind in (Estimator, HyperparameterTuner):
    kind.fit = functools.partialmethod(kind.fit, wait=False)
Path(folder, "described.json").write_text(docker(image, "mxtrain", "describe", "--json"))

names = {"ACCOUNT": "111122223333", "BUCKET": "bucket"}
found = run_example("docs/sagemaker.md", "described.json", folder, names)
given = {name: found[name] for name in ("Estimator", "job", "data", "metrics")}
run_example("docs/sagemaker.md", "use_spot_instances", folder, names, **given)
run_example("docs/tuning.md", "HyperparameterTuner", folder, names, **given)
plain, spot, tuning = requests
assert plain["HyperParameters"] == {"epochs": "5"}
assert spot["EnableManagedSpotTraining"] and spot["CheckpointConfig"]["S3Uri"]

search, trial = tuning["HyperParameterTuningJobConfig"], tuning["TrainingJobDefinition"]
objective = search["HyperParameterTuningJobObjective"]["MetricName"]
definitions = trial["AlgorithmSpecification"]["MetricDefinitions"]
assert len(definitions) <= 40, "SageMaker takes no more"
(regex,) = (each["Regex"] for each in definitions if each["Name"] == objective)
ranges = search["ParameterRanges"]
values = {**trial["StaticHyperParameters"], "_tuning_objective_metric": objective}
values |= {each["Name"]: each["MinValue"] for each in ranges["ContinuousParameterRanges"]}
values |= {each["Name"]: each["Values"][0] for each in ranges["CategoricalParameterRanges"]}
Path(folder, "config").mkdir()
Path(folder, "config/hyperparameters.json").write_text(json.dumps(values))
log = docker(
    f"--volume={folder}/config:/opt/ml/input/config:ro",
    f"--volume={folder}/data:/opt/ml/input/data/train:ro",
    f"--volume={folder}/output:/opt/ml/output",
    image,
)
final = json.loads(Path(folder, "output/data/metrics.json").read_text())["final"]
scores = re.findall(regex, log)
assert "WARNING" not in log, log
assert len(scores) == int(values["epochs"]), "early stopping needs a score for each epoch"
assert abs(float(scores[-1]) - final["validation_rmse"]) < 1e-5
print(f"Tuned: {objective} {scores[-1]}")
