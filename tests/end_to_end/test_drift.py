import pytest

from tests.support.recorded import JOBS, assert_no_drift


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in JOBS if name != "torch"])
def test_a_seeded_job_gives_the_recorded_losses_and_weights(tmp_path, name):
    assert_no_drift(name, tmp_path)
