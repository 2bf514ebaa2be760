# `docker build .` makes the GPU image, and scripts/build-image makes any of the three.
# Any Debian 12 base will do: its Python is 3.11, and CUDA comes from NVIDIA's wheels.
# Few steps follow the dependencies, since some storage drivers walk all files at each step.
ARG BASE_IMAGE=debian:bookworm-slim

# The compilers stay in the image, for scripts' requirements and for torch.compile.
FROM ${BASE_IMAGE} AS system
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgomp1 libquadmath0 \
        python3-dev python3-venv libopenmpi-dev cmake curl g++ git make unzip wget \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* /var/log/apt /var/log/dpkg.log /var/cache/debconf/*-old


# Horovod is compiled against these pins alone, so a change to any other does not rebuild it.
FROM ${BASE_IMAGE} AS pins
ARG REQUIREMENTS=requirements.txt
COPY ${REQUIREMENTS} /requirements.txt
RUN grep -E '^(mxnet.*|numpy|nvidia-.*-cu11)==' /requirements.txt > /mxnet.txt


FROM system AS mxnet
# build-extras/ is optional and stays in the build stages: ca.crt for a proxy that
# re-signs TLS, and wheels to use in place of downloads.
COPY docker/pip docker/build-placeholder-driver build-extra[s] /build/
COPY --from=pins /mxnet.txt /build/
RUN python3 -m venv /opt/mxtrain \
    && /build/pip install --no-compile --requirement /build/mxnet.txt \
    && /build/build-placeholder-driver /opt/mxtrain


FROM mxnet AS horovod
COPY docker/horovod /build/horovod
RUN /build/horovod/build-wheel /wheels


FROM mxnet AS dependencies
COPY --from=horovod /wheels /build/
COPY --from=pins /requirements.txt /build/
COPY docker/update-smdebug-protos requirements/old-packages.txt /build/
# wheels/ lets pip make the environment for building a source package when a job has no network.
# Packages' own tests are not worth compiling, and a few other files are not valid Python 3.
RUN /build/pip install --no-compile --requirement /build/requirements.txt \
    && /opt/mxtrain/bin/pip check \
    && /build/pip download --dest /opt/mxtrain/wheels --constraint /build/requirements.txt \
        packaging setuptools wheel \
    && /build/pip install --no-compile --target /opt/mxtrain/lib/old-packages \
        --requirement /build/old-packages.txt \
    && /opt/mxtrain/bin/python /build/update-smdebug-protos \
    && { /opt/mxtrain/bin/python -W ignore -m compileall -qq -j 0 -x '/tests?/' /opt/mxtrain/lib || true; }


# The default network's weights, for jobs with no network.
# HF_VARIABLES holds NAME=VALUE words for huggingface_hub.
FROM dependencies AS weights
ARG HF_VARIABLES=
COPY docker/fetch-weights /build/
RUN env $HF_VARIABLES /opt/mxtrain/bin/python /build/fetch-weights /opt/mxtrain/weights


FROM scratch AS project
COPY pyproject.toml README.md LICENSE entrypoint/train /
COPY src /src


FROM mxnet AS package
COPY --from=project / /build/project/
# Our `train` replaces sagemaker-training's, which handles no signals.
RUN /build/pip install --root /staged /build/project \
    && rm /staged/opt/mxtrain/lib/python3.11/site-packages/mxtrain-*.dist-info/direct_url.json \
    && cp /build/project/train /staged/opt/mxtrain/bin/train


FROM system
ARG SYSTEM_PACKAGES=
RUN [ -z "$SYSTEM_PACKAGES" ] || { apt-get update \
    && apt-get install -y --no-install-recommends $SYSTEM_PACKAGES \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* /var/log/apt /var/log/dpkg.log /var/cache/debconf/*-old; }
ARG MINIMUM_DRIVER=450.80.02
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true \
    com.amazonaws.sagemaker.capabilities.multi-models=true \
    mxtrain.minimum-nvidia-driver=$MINIMUM_DRIVER
# Container runtimes mount the host's driver into /usr/local/nvidia or onto the default path.
# MXNet was built with cuDNN 8.1, and would warn in every log of 8.9, which is compatible.
ENV PATH=/opt/mxtrain/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    MXNET_CUDNN_LIB_CHECKING=0 \
    LANG=C.UTF-8 \
    PYTHONUNBUFFERED=1 \
    PIP_FIND_LINKS=/opt/mxtrain/wheels \
    MPLCONFIGDIR=/var/cache/matplotlib \
    DGLBACKEND=mxnet \
    ORT_DISABLE_TELEMETRY=1 \
    MXTRAIN_OLD_PACKAGES=/opt/mxtrain/lib/old-packages \
    MXTRAIN_WEIGHTS_DIR=/opt/mxtrain/weights \
    MXTRAIN_SERVE_HOST=0.0.0.0 \
    OMPI_ALLOW_RUN_AS_ROOT=1 \
    OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
ENTRYPOINT ["/opt/mxtrain/bin/train"]
COPY --from=weights /opt/mxtrain /opt/mxtrain
# matplotlib lists the fonts again in each job unless its folder holds the list and is writable.
# Keras scripts for AWS's images put the channels first without saying so.
RUN find /opt/mxtrain -type d -path '*/nvidia/*/lib' > /etc/ld.so.conf.d/mxtrain.conf && ldconfig \
    && python -c 'import matplotlib.font_manager' && chmod 1777 "$MPLCONFIGDIR" \
    && mkdir /root/.keras \
    && echo '{"backend": "mxnet", "image_data_format": "channels_first"}' > /root/.keras/keras.json
COPY --from=package /staged/opt/mxtrain /opt/mxtrain
