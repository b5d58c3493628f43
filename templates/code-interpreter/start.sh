#!/bin/sh
# Keeps the server running, as root like E2B's, so that a cell may install what it likes.
set -eu

[ "$(id -u)" -eq 0 ] || exec sudo --preserve-env --set-home env "PATH=$PATH" "$0"
unset SUDO_COMMAND SUDO_GID SUDO_HOME SUDO_UID SUDO_USER
export PIP_ROOT_USER_ACTION=ignore
cd "$(dirname "$0")"
while :; do
    /usr/bin/python3 -m space_interpreter.server || sleep 1
done
