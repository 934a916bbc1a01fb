# shellcheck shell=bash
# Starts the benchmark's native half. hack/lab/host.sh runs this, with $run set.
exec "${run:?}/bin/program" host "$run"
