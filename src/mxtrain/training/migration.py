"""Converts a checkpoint of release 0.1.0 to the current form.

The job then continues with the settings that it began with, and its data is read as it was then:
see `ReadOptions.is_old`, and `old_tables` for a table's columns.
"""

import dataclasses

from mxtrain.training.checkpoint_format import Checkpoint

BEGAN_OLD = "began under release 0.1.0"
"""A key of a job's identity, which its later checkpoints inherit."""


def upgraded(checkpoint: Checkpoint) -> Checkpoint:
    if BEGAN_OLD in checkpoint.identity:
        return checkpoint
    identity, settings = checkpoint.identity | {BEGAN_OLD: True}, dict(checkpoint.settings)
    sources = None if checkpoint.sources is None else dict(checkpoint.sources)
    identity["image_fit"] = "crop"
    if sources is not None or settings.get("resize"):  # the oldest hold only what the user set
        identity["resize"] = (
            settings.get("resize") if len(checkpoint.identity["input shape"]) == 3 else None
        )
    if settings.get("use_pretrained_model") and settings.get("algorithm") != "dec":
        identity.pop("starting weights", None)  # they were known by a digest, and now by name
    # False used to leave fine-tuning open if the recipe had chosen both it and the epochs.
    chosen = {name for name, source in (sources or {}).items() if source == "recipe"}
    if sources is not None and not settings.get("freeze_backbone"):
        if (
            settings.get("recipe") == "auto"
            and settings.get("head_epochs")
            and not chosen >= {"freeze_backbone", "epochs"}
        ):
            sources.setdefault("freeze_backbone", "recipe")
        elif sources.get("freeze_backbone") != "user":
            settings["freeze_backbone"] = None
            sources.pop("freeze_backbone", None)
    return dataclasses.replace(checkpoint, identity=identity, settings=settings, sources=sources)
