#!/bin/sh
# Adds to an image what E2B's clients assume. Runs as root inside it. With "bare", installs nothing.
set -eu
PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

has() {
    command -v "$1" >/dev/null
}

# Prints the packages that are missing, given the names of those with ss and pgrep.
missing() {
    for need in bash:bash sudo:sudo curl:curl git:git "ss:$1" "pgrep:$2"; do
        has "${need%:*}" || printf '%s ' "${need#*:}"
    done
    [ -s /etc/ssl/certs/ca-certificates.crt ] && has update-ca-certificates ||
        has update-ca-trust || printf ca-certificates
}

# shellcheck disable=SC2046
install_tools() {
    [ "$(missing iproute2 procps)" ] || return 0
    if has apt-get; then
        apt-get update -qq -o APT::Update::Error-Mode=any &&
            DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends \
                -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-unsafe-io \
                -o Dpkg::Options::=--force-confold $(missing iproute2 procps) &&
            apt-get clean
    elif has apk; then
        apk add --no-cache $(missing iproute2 procps)
    elif manager=$(command -v dnf || command -v microdnf || command -v yum); then
        "$manager" install -y $(missing iproute procps-ng) && "$manager" clean all
    elif has pacman; then
        pacman -Sy --noconfirm --needed $(missing iproute2 procps-ng)
    else
        echo "The image has no package manager, and goes without: $(missing iproute2 procps)"
    fi
}

allow_sudo() {
    mkdir -p /etc/sudoers.d
    printf '%s\n' 'Defaults !fqdn' 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
    chmod 440 /etc/sudoers.d/user
}

# Every command starts a login shell, and many a profile sets PATH anew before it reads profile.d.
# shellcheck disable=SC2016
keep_path() {
    [ -f /etc/profile ] && [ ! -e /etc/profile.d/00-keep-path.sh ] || return 0
    profile=$(cat /etc/profile)
    restore='PATH=${given_path:-$PATH}; unset given_path'
    # The last line is for a profile that does not read profile.d.
    printf '%s\n' 'given_path=${PATH-}' "$profile" "$restore" >/etc/profile
    mkdir -p /etc/profile.d
    printf '%s\n' "$restore" >/etc/profile.d/00-keep-path.sh
}

if [ "${1-}" != bare ] && ! install_tools; then
    echo "Cannot install $(missing iproute2 procps)" >&2
    echo 'Put them into the image, or do without them: space template build --bare' >&2
    exit 1
fi
# An image may have a shell and little else.
if has cat && has mkdir && has chmod; then
    allow_sudo
    keep_path
fi
