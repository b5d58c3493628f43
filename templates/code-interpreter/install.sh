#!/bin/sh
# Installs the pinned wheels from the package index that $1 names. They go where `pip install` puts
# things, so that commands and cells see the same packages.
set -eu

cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Each wheel's hash is checked, so an index needs no TLS.
case $1 in http://*)
    host=$(echo "$1" | cut -d / -f 3)
    export PIP_TRUSTED_HOST="${host##*@}"
    ;;
esac

# uv unpacks several times as fast as pip. Python compiles a module when it is first imported.
grep '^uv==' requirements.txt >"$work/uv.txt"
pip install --quiet --no-cache-dir --disable-pip-version-check --retries 2 --index-url "$1" \
    --only-binary :all: --no-deps --requirement "$work/uv.txt"
uv pip install --no-progress --cache-dir "$work/cache" --system-certs --default-index "$1" \
    --system --only-binary :all: --no-deps --require-hashes --requirement requirements.txt
