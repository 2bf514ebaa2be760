"""Finds out what form a channel's data has, and hands it to that form's reader."""

from mxtrain.data.readers import splits
from mxtrain.data.readers.idx import read_idx_files
from mxtrain.data.readers.image_files import ClassFolders
from mxtrain.data.readers.listing import kind_of, list_files
from mxtrain.data.readers.numpy_files import npz_holds_both_sets, read_npy_files, read_npz_files
from mxtrain.data.readers.reading import Reading, Role
from mxtrain.data.samples import Samples, no_samples
from mxtrain.job.channels import Channel
from mxtrain.job.logs import log
from mxtrain.job.team import Team


class ChannelReader:
    def __init__(
        self, channel: Channel, lists: Channel | None, reading: Reading, team: Team
    ) -> None:
        self.sharded, self.content_type = channel.sharded, channel.content_type
        self._reading = reading
        files = list_files(channel.path)
        kinds = set(map(kind_of, files))
        self._kind = next((k for k in ("idx", "npz", "npy", "image") if k in kinds), None)
        self._files = {name: path for name, path in files.items() if kind_of(name) == self._kind}

    def read(self, role: Role) -> Samples:
        files = self._files
        if self._kind == "image":
            return ClassFolders(list(files)).read(files, role, self._reading)
        files = {name: files[name] for name in splits.choose(files, files, role)}
        if self._kind == "npz":
            return read_npz_files(files, role)
        if self._kind == "npy":
            return read_npy_files(files)
        return read_idx_files(files) if self._kind == "idx" else no_samples()

    def read_held_out(self, lists: Channel | None) -> Samples:
        files = self._files
        if self._kind == "image":
            both = ClassFolders(list(files)).holds_both_sets
        else:
            both = splits.held_out_split(files) is not None or (
                self._kind == "npz" and all(map(npz_holds_both_sets, files.values()))
            )
        if not both:
            return no_samples()
        log.info("There is no validation channel; using the held-out set in the training channel.")
        return self.read("validation")
