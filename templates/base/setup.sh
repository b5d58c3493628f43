#!/bin/sh
# Turns a fresh Debian system into the base template. Runs as root inside it.
set -eu

# Nothing of the machine that built the image stays in it.
rm -f /etc/resolv.conf /etc/hostname /etc/machine-id /etc/apt/sources.list /etc/apt/sources.list.d/*
touch /etc/resolv.conf /etc/machine-id
echo sandbox >/etc/hostname
cat >/etc/hosts <<'END'
127.0.0.1 localhost
::1 localhost ip6-localhost ip6-loopback
END
cat >/etc/apt/sources.list.d/debian.sources <<'END'
Types: deb
URIs: http://deb.debian.org/debian
Suites: trixie trixie-updates
Components: main
Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg

Types: deb
URIs: http://deb.debian.org/debian-security
Suites: trixie-security
Components: main
Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg
END

cat >/etc/profile <<'END'
# Every command starts a login shell, so this prints nothing, starts no process and keeps PATH.
export PATH

if [ "${PS1-}" ] && [ "${BASH-}" ]; then
    . /etc/bash.bashrc
fi

for script in /etc/profile.d/*.sh; do
    if [ -r "$script" ]; then
        . "$script"
    fi
done
unset script
END
rm /etc/skel/.bash_logout
cat >/etc/skel/.profile <<'END'
if [ "${BASH-}" ] && [ -f ~/.bashrc ]; then
    . ~/.bashrc
fi
END
cat >/etc/skel/.bashrc <<'END'
# The rest is for terminals.
[[ $- == *i* ]] || return 0
END
cp /etc/skel/.profile /etc/skel/.bashrc /root

useradd --uid 1000 --user-group --groups sudo --create-home --shell /bin/bash user
chmod 755 /home/user
cat >/etc/sudoers.d/user <<'END'
Defaults !fqdn
user ALL=(ALL:ALL) NOPASSWD: ALL
END
chmod 440 /etc/sudoers.d/user

# `pip install` and `npm install -g` work without sudo. A diversion outlasts upgrades of Python.
dpkg-divert --local --rename /usr/lib/python3.*/EXTERNALLY-MANAGED
mkdir -p /usr/local/lib/node_modules
chown -R user:user /usr/local
