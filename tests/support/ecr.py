"""Stand-ins for `aws` and `docker`, which record their arguments in a file named calls."""

import os

DOCKERS_OWN = "application/vnd.docker.distribution.manifest.v2+json"


def path_with_stand_ins(folder, manifest=DOCKERS_OWN):
    for name, then in (("aws", f"echo {manifest}"), ("docker", "cat")):
        (folder / name).write_text(f'#!/bin/sh\necho {name} "$@" >> {folder}/calls\n{then}\n')
        (folder / name).chmod(0o755)
    return f"{folder}:{os.defpath}"
