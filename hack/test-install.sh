#!/usr/bin/env bash
# Checks that "go install" of the last commit works outside the checkout, with
# git fetching the module from this repository's file:// URL.
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)
cd "$repo"
module=$(go list -m)
commit=$(git rev-parse HEAD)
go mod download

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
# A module cache of its own keeps an unpublished version out of the user's,
# which in turn serves the dependencies, so nothing is downloaded.
GOPROXY=file://$(go env GOMODCACHE)/cache/download GOSUMDB=off GOPRIVATE=$module GONOPROXY=$module \
	GOMODCACHE=$work/modules GOBIN=$work/bin GOFLAGS=-modcacherw CGO_ENABLED=0 GIT_ALLOW_PROTOCOL=file \
	GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$repo.insteadOf" GIT_CONFIG_VALUE_0="https://$module" \
	go install -trimpath "$module/cmd/ipvs-proxy@$commit"

version=$(bin/ipvs-proxy --version)
# Go names a commit by its tag, or else by a pseudo-version that ends in its hash.
if [[ $version != *"-${commit:0:12}" ]] && ! git -C "$repo" tag --points-at HEAD | grep -qxF "${version#* }"; then
	echo "the installed program says '$version', which is not commit $commit" >&2
	exit 1
fi
echo "installed $version"
