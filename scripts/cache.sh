# shellcheck shell=sh
# For scripts that keep something in Space's cache. Source it.

cache=/var/cache/space

# ensure FOLDER TITLE FUNCTION: has the function fill the folder, unless it once did.
ensure() (
    mkdir -p "$cache"
    exec 9>"$1.lock"
    flock 9
    if [ ! -e "$1/complete" ]; then
        echo "Fetching $2 into $1" >&2
        rm -rf "$1"
        "$3" "$1" >&2
        touch "$1/complete"
    fi
)

# debian VARIANT PACKAGES FOLDER: puts these of Debian 13's packages there, as mmdebstrap's variant.
debian() {
    mirror=${SPACE_DEBIAN_MIRROR:-http://deb.debian.org/debian}
    mmdebstrap --quiet --variant="$1" --include="$2" trixie "$3" \
        "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main"
}
