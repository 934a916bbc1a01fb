#!/usr/bin/env bash
# Builds the image from the Dockerfile, and has a kubelet and containerd in the
# lab run it from the manifests in deploy. Arguments go to "hack/lab.sh test".
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/deploy/tools.sh

installing need_image_tools
installing need_node_tools
hold_lock 7 images "waiting for another deployment test to finish"
need_debian_image
need_go_image
need_sandbox_archive
need_peer_archive

# Not the manifests' default name, so that the tests must override it as users do.
export LAB_IMAGE=localhost/lab/ipvs-proxy:test
build_image "$LAB_IMAGE" amd64
export_image "$LAB_IMAGE" "$images/ipvs-proxy.tar"
builder rmi --prune >/dev/null

export LAB_IMAGE_ARCHIVES=$images/sandbox.tar:$peer_archive:$images/ipvs-proxy.tar
export LAB_KUBERNETES_VERSION=v$kubernetes_version LAB_BESIDE_API=hack/deploy/controllers.sh
hack/lab.sh test -v "$@" ./test/deploy
