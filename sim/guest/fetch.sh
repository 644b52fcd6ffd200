#!/bin/sh
# Usage: fetch.sh KERNEL-METAPACKAGE DIRECTORY
# Installs QEMU if it is missing. Unless DIRECTORY is complete, fills it with Debian's kernel, its
# VFIO and NVDIMM modules and a static busybox, none of which is installed.
set -eu
metapackage=$1
directory=$2

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

if ! command -v qemu-system-x86_64 >/dev/null; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends qemu-system-x86 >/dev/null
fi
[ -f "$directory/modules/device_dax.ko" ] && exit

download() {
    kernel=$(apt-cache depends "$metapackage" | awk '/Depends: linux-image/ { print $2; exit }')
    [ -n "$kernel" ] && apt-get download -qq -o APT::Sandbox::User=root "$kernel" busybox-static
}

partial=$directory.partial
rm -rf "$partial"
mkdir -p "$partial/guest/modules"
cd "$partial"
# The package lists may be missing or stale.
download || { as_root apt-get update -qq && download; }
dpkg-deb -x busybox-static_*.deb .
dpkg-deb --fsys-tarfile linux-image-*.deb | tar -x --wildcards '*/vmlinuz-*' '*/vfio/*' '*/irqbypass.ko*' \
    '*/nvdimm/*' '*/nfit/*' '*/drivers/dax/*'
mv boot/vmlinuz-* guest/vmlinuz
find . -type f -path '*/bin/busybox' -exec mv {} guest/ \;
find . -path ./guest -prune -o -name '*.ko*' -exec mv {} guest/modules/ \;
find guest/modules -name '*.xz' -exec guest/busybox unxz {} \;
rm -rf "$directory"
mv guest "$directory"
rm -rf "$partial"
