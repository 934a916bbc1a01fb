#!/usr/bin/env bash
# Checks the alerts and the dashboard with promtool, fetching it first if it is not on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/lab/tools.sh

installing need_debian promtool:prometheus
CGO_ENABLED=0 exec go test -count=1 -tags promtool ./test/monitoring
