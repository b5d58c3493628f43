#!/bin/sh
# Picks from the unpacked packages what belongs in a VMM's jail: QEMU, the libraries that it loads,
# its x86 firmware, and the guest's kernel. Runs at their top, and fills the new folder ../tree.
set -eu

vmm=/usr/bin/qemu-system-x86_64
loader=/lib64/ld-linux-x86-64.so.2
tree=../tree

mkdir -p $tree/boot $tree/dev $tree/proc $tree/usr/lib $tree/usr/lib64
for root in . $tree; do
    ln -sfT usr/lib "$root/lib"
    ln -sfT usr/lib64 "$root/lib64"
done

libraries=$(chroot . $loader --list $vmm | sed -n 's|.* => /\(usr/\)\?\(lib/[^ ]*\) .*|usr/\2|p')
# The C library loads libgcc_s by itself when a thread exits.
# shellcheck disable=SC2086
cp --recursive --dereference --parents .$vmm ./usr$loader $libraries \
    usr/lib/x86_64-linux-gnu/libgcc_s.so.1 \
    usr/share/qemu/kvmvapic.bin usr/share/qemu/linuxboot_dma.bin usr/share/qemu/pvh.bin \
    usr/share/qemu/qboot.rom usr/share/seabios/bios*.bin $tree
cp boot/vmlinuz-* $tree/boot/vmlinuz

# Every guest carries these modules in its memory: the drivers of its devices, and what containers,
# firewalls, tunnels and disk images need.
release=$(basename usr/lib/modules/*)
modules="virtio_mmio virtio_blk virtio_net binfmt_misc br_netfilter dummy loop macvlan overlay
    squashfs tun veth vxlan tcp_diag udp_diag unix_diag nf_conntrack_netlink
    $(cd "usr/lib/modules/$release/kernel/net" && basename --suffix .ko.xz netfilter/nft_* \
        netfilter/xt_* netfilter/ipset/* ipv[46]/netfilter/ip* ipv[46]/netfilter/nft_*)"
chroot . depmod "$release"
# shellcheck disable=SC2086
chroot . modprobe --set-version "$release" --all --show-depends $modules >needed
mkdir picked
# shellcheck disable=SC2046
cp --parents $(awk '$1 == "insmod" { print "." $2 }' needed | sort -u) \
    "lib/modules/$release"/modules.order "lib/modules/$release"/modules.builtin* picked
chroot . depmod --basedir /picked "$release"
# depmod succeeds even if it can read no module.
grep -q "^alias" "picked/lib/modules/$release/modules.alias"
mv "picked/lib/modules/$release" $tree/boot/modules
chmod -R a-s,a+rX,go-w $tree

chroot $tree $vmm --version
