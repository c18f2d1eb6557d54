#!/usr/bin/env bash
# build.sh TARGET: build the Dockerfile's TARGET on the stand-in base, as localhost/dcformer-test-TARGET.
set -euo pipefail
cd "$(dirname "$0")/../.."
export CONTAINERS_CONF=$PWD/tests/containers/containers.conf

base=$(tests/containers/base.sh)
buildah rmi "localhost/dcformer-test-$1" &>/dev/null || true
# TensorRT is left out, since its libraries come from another index than PyPI.
buildah bud --isolation chroot --format docker --pull-never --build-arg BASE="$base" --build-arg TENSORRT=no \
    --target "$1" --tag "localhost/dcformer-test-$1" .
