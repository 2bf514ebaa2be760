# The GPU image:  docker build -t mxtrain .
# The CPU image:  docker build -t mxtrain:cpu --build-arg REQUIREMENTS=requirements/cpu.txt .
# The torch image:  scripts/build-image torch
# Any Debian 12 base will do: its Python is 3.11, and CUDA comes from NVIDIA's wheels.
# Few steps follow the dependencies, since some storage drivers walk all files at each step.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS runtime
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgomp1 libquadmath0 python3 \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* /var/log/apt /var/log/dpkg.log /var/cache/debconf/*-old


FROM runtime AS toolchain
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev python3-dev python3-venv
# build-extras/ is optional and stays in the build stages: ca.crt for a proxy that
# re-signs TLS, and wheels to use in place of downloads.
COPY docker/pip-install docker/build-placeholder-driver build-extra[s] /build/


FROM toolchain AS dependencies
ARG REQUIREMENTS=requirements.txt
COPY ${REQUIREMENTS} /build/requirements.txt
RUN python3 -m venv /opt/mxtrain \
    && /build/pip-install --requirement /build/requirements.txt \
    && /opt/mxtrain/bin/pip check \
    && /build/build-placeholder-driver /opt/mxtrain


FROM scratch AS project
COPY pyproject.toml README.md LICENSE entrypoint/train /
COPY src /src


FROM dependencies AS package
COPY --from=project / /build/project/
# Our `train` replaces sagemaker-training's, which handles no signals.
RUN /build/pip-install --root /staged /build/project \
    && rm /staged/opt/mxtrain/lib/python3.11/site-packages/mxtrain-*.dist-info/direct_url.json \
    && cp /build/project/train /staged/opt/mxtrain/bin/train


FROM runtime
ARG SYSTEM_PACKAGES=
RUN [ -z "$SYSTEM_PACKAGES" ] || { apt-get update \
    && apt-get install -y --no-install-recommends $SYSTEM_PACKAGES \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* /var/log/apt /var/log/dpkg.log /var/cache/debconf/*-old; }
# Container runtimes mount the host's driver into /usr/local/nvidia or onto the default path.
ENV PATH=/opt/mxtrain/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LANG=C.UTF-8 \
    PYTHONUNBUFFERED=1
ENTRYPOINT ["/opt/mxtrain/bin/train"]
COPY --from=dependencies /opt/mxtrain /opt/mxtrain
RUN find /opt/mxtrain -type d -path '*/nvidia/*/lib' > /etc/ld.so.conf.d/mxtrain.conf && ldconfig
COPY --from=package /staged/opt/mxtrain /opt/mxtrain
