"""Every hyperparameter, declared once. Parsing, `describe` and the reference all read these."""

from mxtrain.job.settings.cluster import ClusterSettings
from mxtrain.job.settings.data import DataSettings
from mxtrain.job.settings.network import NetworkSettings
from mxtrain.job.settings.optimizer import OptimizerSettings
from mxtrain.job.settings.run import RunSettings
from mxtrain.job.settings.schedule import ScheduleSettings

GROUPS = {
    "Run": RunSettings,
    "Data": DataSettings,
    "Network": NetworkSettings,
    "Optimizer": OptimizerSettings,
    "Schedule": ScheduleSettings,
    "Devices and hosts": ClusterSettings,
}


class Settings(
    RunSettings, DataSettings, NetworkSettings, OptimizerSettings, ScheduleSettings, ClusterSettings
):
    """All groups in one flat namespace, as SageMaker sends them."""
