import logging

from mxtrain.training.speedometer import Speedometer


def test_speed_spans_epochs_and_means_do_not(caplog):
    now = 0
    meter = Speedometer(lambda: now)
    meter.add({"samples": 30, "loss": 90})
    meter.end_epoch(seconds_not_training=3)
    meter.add({"samples": 10, "loss": 5})
    now = 5
    with caplog.at_level(logging.INFO):
        meter.report(1, 1, 0.1)
    assert "Epoch[1] Batch [1] Speed: 20.0 samples/sec lr=0.1 loss=0.500000" in caplog.text
