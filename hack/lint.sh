#!/usr/bin/env bash
# Runs golangci-lint, fetching it first if it is not on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/lab/tools.sh

installing need_conda golangci-lint "$golangci_lint_version" golangci-lint
CGO_ENABLED=0 exec golangci-lint run "$@"
