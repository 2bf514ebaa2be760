"""The last step of buildspec.yml, with programs that record their arguments as aws and docker."""

import subprocess
from pathlib import Path

import yaml

from tests.support.ecr import DOCKERS_OWN, path_with_stand_ins

ROOT = Path(__file__).parents[1]
REGISTRY = "123456789012.dkr.ecr.cn-north-1.amazonaws.com.cn"


def push(folder, image, manifest=DOCKERS_OWN):
    command = yaml.safe_load((ROOT / "buildspec.yml").read_text())["phases"]["build"]["commands"][
        -1
    ]
    variables = {
        "PATH": path_with_stand_ins(folder, manifest),
        "IMAGE": image,
        "AWS_REGION": "us-east-1",
    }
    return subprocess.run(
        ["bash", "-c", command], cwd=ROOT, env=variables, input="", capture_output=True, text=True
    )


def test_the_account_and_region_come_from_the_repositorys_uri(tmp_path):
    assert push(tmp_path, f"{REGISTRY}/team/mxtrain:gpu-1").returncode == 0
    calls = (tmp_path / "calls").read_text()
    assert "aws ecr get-login-password --region cn-north-1\n" in calls
    assert f"--password-stdin {REGISTRY}\n" in calls
    assert "--region cn-north-1 --registry-id 123456789012 --repository-name team/mxtrain " in calls
    assert "imageTag=gpu-1 " in calls


def test_another_registry_or_manifest_fails_the_build(tmp_path):
    assert "usage" in push(tmp_path, "mxtrain:gpu").stderr
    result = push(tmp_path, f"{REGISTRY}/mxtrain:1", "application/vnd.oci.image.index.v1+json")
    assert result.returncode == 1 and "endpoints refuse" in result.stderr
