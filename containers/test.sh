#!/bin/sh
# What `apptainer test` runs. With no script here, that would report success.
if [ ! -x /opt/cudapin/bin/cudapin ]; then
    echo "This image was built without cudapin in it, so it has no smoke test." >&2
    exit 1
fi
exec /opt/cudapin/bin/cudapin test --project /opt/cudapin --prefix /opt/cudapin/cuda "$@"
