"""What runs graphs. Nothing outside this folder knows which engine does."""

from mxtrain.job.settings.cluster import ClusterSettings
from mxtrain.job.team import Team
from mxtrain.training.engine import Engine


def open_engine(settings: ClusterSettings, team: Team) -> Engine:
    """Pick this host's devices and the kvstore, and log both choices."""
    from mxtrain.engines.mxnet.engine import MxnetEngine

    return MxnetEngine(settings, team)
