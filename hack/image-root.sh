#!/bin/sh
# Usage: image-root.sh DIR ARCH [PACKAGE...]
#
# Lays out the image's file system in DIR: iptables with both backends, modprobe
# and a shell. It runs in a Debian container, and only unpacks packages, so ARCH
# can be any of Debian's architectures.
set -eu
root=$1 arch=$2
shift 2

work=$(mktemp -d)
mkdir -p "$work/lists/partial" "$work/archives/partial"
touch "$work/status"
# With an empty status, apt fetches every dependency.
target_apt() {
	apt-get -qq -o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o APT::Sandbox::User=root \
		-o "Dir::State::status=$work/status" -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" \
		-o Acquire::Languages=none -o Acquire::Retries=3 "$@"
}
target_apt update
target_apt install --download-only --no-install-recommends iptables kmod busybox "$@"
(cd "$work/archives" && target_apt download ca-certificates)

mkdir -p "$root/var/lib/dpkg/status.d" "$root/run" "$root/var/log" "$root/usr/lib/modules"
mkdir -m 1777 "$root/tmp"
for name in bin sbin lib; do
	mkdir -p "$root/usr/$name"
	ln -s "usr/$name" "$root/$name"
done
ln -s ../run "$root/var/run"
for deb in "$work"/archives/*.deb; do
	dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$root"
	# This is where vulnerability scanners look in an image without dpkg.
	dpkg-deb --field "$deb" >"$root/var/lib/dpkg/status.d/$(dpkg-deb --field "$deb" Package)"
done

cd "$root"
for applet in sh cat chmod cp cut echo env grep head hostname ip ls mkdir ps rm sed sleep tail tee touch wget; do
	ln -s busybox "usr/bin/$applet"
done
# For a kubeconfig that names no authority of its own.
cat usr/share/ca-certificates/mozilla/*.crt >etc/ssl/certs/ca-certificates.crt
echo 'root:x:0:0:root:/:/bin/sh' >etc/passwd
echo 'root:x:0:' >etc/group

rm -rf usr/lib/*/gconv usr/share/ca-certificates usr/share/man usr/share/locale usr/share/lintian "$work"
find usr/share/doc -type f ! -name copyright -delete
