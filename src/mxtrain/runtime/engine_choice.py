"""Which engine a host runs. The supervisor asks too, so this imports neither."""

from mxtrain.job.settings.cluster import ClusterSettings


def needs_parameter_servers(settings: ClusterSettings, hosts: int) -> bool:
    return settings.is_distributed(hosts)
