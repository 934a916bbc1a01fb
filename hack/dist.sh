#!/usr/bin/env bash
# Usage: hack/dist.sh VERSION DIR
# Writes an archive for each architecture, and their checksums. The same commit
# and Go release give the same bytes.
set -euo pipefail
cd "$(dirname "$0")/.."
version=${1:-devel} out=${2:-dist}

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$out"
epoch=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || echo 0)}
archives=()
for arch in amd64 arm64; do
	name=ipvs-proxy-$version-linux-$arch
	mkdir "$stage/$name"
	CGO_ENABLED=0 GOOS=linux GOARCH=$arch go build -trimpath -o "$stage/$name/ipvs-proxy" \
		-ldflags "-s -w -X github.com/ipvs-proxy/ipvs-proxy/pkg/version.version=$version" ./cmd/ipvs-proxy
	for path in README.md CHANGELOG.md LICENSE docs deploy; do
		[[ ! -e $path ]] || cp -R "$path" "$stage/$name/"
	done
	tar -c -C "$stage" --exclude deploy.mk --sort name --mtime "@$epoch" --owner 0 --group 0 --numeric-owner \
		--mode u=rwX,go=rX "$name" | gzip -n >"$out/$name.tar.gz"
	archives+=("$name.tar.gz")
done
(cd "$out" && sha256sum "${archives[@]}" | tee SHA256SUMS)
