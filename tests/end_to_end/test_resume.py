import json
import signal

import pytest

from tests.support.jobs import (
    SABOTEUR,
    Cluster,
    assert_close,
    assert_identical,
    local,
    metrics_of,
    weights_of,
    without_times,
)

# 7 steps an epoch
EVERYTHING = {
    "network": "cnn",
    "optimizer": "adam",
    "dropout": 0.3,
    "random_crop": True,
    "max_rotation": 10,
    "warmup_epochs": 1.5,
    "global_batch_size": 16,
    "epochs": 5,
}


def history_of(output):
    return without_times(metrics_of(output)["history"])


@pytest.mark.slow
@pytest.mark.parametrize("hosts", [1, 2])
def test_kills_and_stops_cost_nothing_but_time(tmp_path, blobs, hosts):
    local(tmp_path / "whole", {"train": blobs}, hosts=hosts, **EVERYTHING)
    output, last = tmp_path / "disturbed", f"algo-{hosts}"
    strikes = [
        (last, "step:3", "SIGTERM", None),
        (last, "step:5", "SIGKILL", 3),
        ("algo-1", "step:7", "SIGTERM", 3),  # the epoch's last step, before its validation
        ("algo-1", "epoch:1", "SIGKILL", 7),
        ("algo-1", "save:21", "SIGKILL", 7),
        ("algo-1", "save:28", "SIGTERM", 14),
    ]
    for host, moment, act, resumes_after in strikes:
        log = local(
            output,
            {"train": blobs},
            hosts=hosts,
            extra=["--", *SABOTEUR, host, moment, act],
            expect=143 if act == "SIGTERM" else 1,
            **EVERYTHING,
        )
        assert not resumes_after or f"Resuming after step {resumes_after}," in log, log
    assert "Resuming after step 28," in local(output, {"train": blobs}, hosts=hosts, **EVERYTHING)
    assert_identical(weights_of(output), weights_of(tmp_path / "whole"))
    assert history_of(output) == history_of(tmp_path / "whole")
    assert {file.suffix for file in (output / "checkpoints").iterdir()} == {".safetensors"}


@pytest.mark.slow
def test_the_host_count_can_change(tmp_path, blobs):
    """Equal weights after augmented steps mean that every step saw the same samples."""
    recipe = {
        "network": "mlp",
        "global_batch_size": 16,
        "epochs": 2,
        "random_crop": True,
        "lr": 0.01,
    }
    local(tmp_path / "whole", {"train": blobs}, **recipe)
    for hosts, moment in ((2, "step:3"), (3, "step:9")):
        strike = ["--", *SABOTEUR, "algo-2", moment, "SIGTERM"]
        local(tmp_path / "moved", {"train": blobs}, hosts=hosts, extra=strike, expect=143, **recipe)
    assert "Resuming after step 9," in local(tmp_path / "moved", {"train": blobs}, **recipe)
    assert_close(weights_of(tmp_path / "moved"), weights_of(tmp_path / "whole"))


@pytest.mark.slow
def test_sigterm_on_one_host_stops_all_and_is_not_taken_for_success(tmp_path, blobs):
    with Cluster(tmp_path, {"train": blobs}, network="mlp", epochs=10**6).start() as cluster:
        cluster.wait_for_log("Epoch[1] Train-accuracy")
        cluster.processes["algo-2"].send_signal(signal.SIGTERM)
        assert cluster.wait() == [143, 143]
        step = metrics_of(tmp_path)["final"]["step"]
        for host, tree in cluster.trees.items():
            assert cluster.failure(host).startswith(f"Interrupted after step {step} of")
            assert not tree.success.exists()
    assert metrics_of(tmp_path)["status"] == "interrupted"
    assert (tmp_path / f"checkpoints/checkpoint-0-{step:09d}.safetensors").exists()
    assert not json.loads((tmp_path / "model/model.json").read_text())["complete"]
