#!/bin/sh
# Keeps the server running. Cells run as root, as on E2B, so that they may install what they like.
# Their group and umask leave what they make open to commands, which run as `user`.
set -eu

[ "$(id -un):$(id -gn)" = root:user ] ||
    exec sudo --preserve-env --set-home --user root --group user env "PATH=$PATH" "$0"
umask 002
unset SUDO_COMMAND SUDO_GID SUDO_HOME SUDO_UID SUDO_USER
export PIP_ROOT_USER_ACTION=ignore
cd "$(dirname "$0")"
while :; do
    /usr/bin/python3 -m space_interpreter.server || sleep 1
done
