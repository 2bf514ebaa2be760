from pathlib import Path

from mxtrain.serving.config import MEGABYTE, read_server_config


def test_outside_an_image_it_listens_on_loopback():
    config = read_server_config({})
    assert (config.host, config.port, config.model) == ("127.0.0.1", 8080, Path("/opt/ml/model"))
    variables = {"MXTRAIN_SERVE_HOST": "0.0.0.0", "SAGEMAKER_BIND_TO_PORT": "9000"}
    config = read_server_config(variables)
    assert (config.host, config.port) == ("0.0.0.0", 9000)
    config = read_server_config(variables, host="::1", port=0)
    assert (config.host, config.port) == ("::1", 0)


def test_batch_transform_gets_the_limits_that_its_job_needs():
    def of(payload):
        return read_server_config(
            {"SAGEMAKER_BATCH": "True", "SAGEMAKER_MAX_PAYLOAD_IN_MB": payload}
        )

    assert [of(mb).max_body_bytes // MEGABYTE for mb in ("1", "100", "0")] == [32, 100, 1024]
    assert of("").timeout == 3600 and of("").handler.batch_transform


def test_the_variables_of_awss_model_server_keep_working():
    config = read_server_config({"MMS_MAX_REQUEST_SIZE": "99", "MMS_JOB_QUEUE_SIZE": "7"})
    assert (config.max_body_bytes, config.max_queue) == (99, 7)
    for name in ("MMS_DEFAULT_RESPONSE_TIMEOUT", "MMS_DEFAULT_RESPONSE_TIMEOUT_SECONDS"):
        assert (
            read_server_config({name: "900", "SAGEMAKER_MODEL_SERVER_TIMEOUT": "5"}).timeout == 900
        )
