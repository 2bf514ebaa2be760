#!/usr/bin/env bash
# Trains and serves in an image through the real SageMaker Python SDK, in local mode and with no AWS account:
#   local_test/sdk/run.sh IMAGE [CASE...]
# A CASE is FILE:NAME, such as v2:endpoint from v2.py; the default is all. Needs Docker Compose.
#   SDK_VENVS  a folder in which to keep the SDKs' virtual environments (default: .venv-sdk)
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
image=${1:?usage: $0 IMAGE [CASE...]}
shift
[ $# -gt 0 ] || set -- v2:built_in v2:script v2:script_on_two v2:function_on_two \
    v2:endpoint v2:script_endpoint v2_cloud:tuning v2_mpi:gluon v3:built_in v3:script_on_two
venvs=${SDK_VENVS:-$here/../../.venv-sdk}

# Each has its own: they want different versions of sagemaker-core, and v2 a numpy that MXNet rejects.
for sdk in $(printf '%s\n' "${@%%[:_]*}" | sort -u); do
    [ "$venvs/$sdk/installed" -nt "$here/$sdk.txt" ] && continue
    "${PYTHON:-python3}" -m venv --clear "$venvs/$sdk"
    "$venvs/$sdk/bin/pip" install --quiet --no-compile --no-deps --requirement "$here/$sdk.txt"
    touch "$venvs/$sdk/installed"
done

work=$(mktemp -d)
clean_up() {
    # The SDK leaves its containers and their network, and files that belong to root.
    if docker compose version > /dev/null 2>&1; then compose="docker compose"; else compose=docker-compose; fi
    find "$work" -maxdepth 3 -name docker-compose.yaml -exec $compose --file {} down \; > /dev/null 2>&1 || true
    docker run --rm --network none --volume "$work:/work" "$image" chmod -R a+rwX /work || true
    rm -rf "$work"
}
trap clean_up EXIT

# Nothing may reach AWS: dummy keys, every endpoint on loopback, and no telemetry.
unset "${!AWS_@}"
export AWS_ACCESS_KEY_ID=dummy AWS_SECRET_ACCESS_KEY=dummy AWS_DEFAULT_REGION=us-east-1
export AWS_EC2_METADATA_DISABLED=true AWS_ENDPOINT_URL=http://127.0.0.1:9
export AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
export SAGEMAKER_USER_CONFIG_OVERRIDE=$here/no-telemetry.yaml

for case in "$@"; do
    echo "== SageMaker SDK $case (at $SECONDS s)"
    job=$work/${case/:/-}
    mkdir -p "$job"/{data,model}
    cp "$here/../../src/mxtrain/local/digits.npz" "$job/data"
    cp -r "$here/../examples" "$job/code"
    "$venvs/${case%%[:_]*}/bin/python" "$here/${case%%:*}.py" "${case#*:}" "$image" "$job" \
        > "$job/log" 2>&1 || { cat "$job/log"; exit 1; }
    if [ "$case" = v2_cloud:tuning ]; then grep -a '^Tuned' "$job/log" && continue; fi
    grep -a 'Validation-accuracy' "$job/log" | tail -n 1
    grep -a '^Served' "$job/log" || true
    tar -xzf "$job/model.tar.gz" -C "$job/model"
    docker run --rm --network none --volume "$job:/job:ro" --volume "$here/..:/test:ro" "$image" \
        python -W ignore /test/score_with_stock_mxnet.py /job/model /job/data/digits.npz | tee "$job/score"
    grep -q 'accuracy 0\.9' "$job/score"
done
