#!/usr/bin/env bash
# Installs mxtrain outside the checkout, from a wheel and from the last commit, and runs the
# demo and a script.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"${PYTHON:-python3}" -m venv venv
venv/bin/pip install --quiet --upgrade pip # older ones misread a git+file URL with extras
venv/bin/pip wheel --quiet --no-deps "$checkout"
for source in "$(echo ./mxtrain-*.whl)[sagemaker]" "mxtrain[sagemaker] @ git+file://$checkout"; do
    venv/bin/pip install --quiet --no-compile "$source"
    venv/bin/pip install --quiet --no-deps mxnet==1.9.1 # a step of its own from Python 3.13 on
    venv/bin/mxtrain local --demo --output out | grep 'Validation accuracy'
    venv/bin/mxtrain local --demo --entry-point "$checkout/local_test/examples/with_handlers.py" \
        --output script | grep 'Validation-accuracy=0.9'
    venv/bin/pip uninstall --quiet --yes mxtrain
    rm -r out script
done
