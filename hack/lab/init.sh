#!/bin/busybox sh
# The guest's first process. Its root becomes the host's, with the lab's tools
# laid over it and all writes kept in memory.
set -e
export PATH=/bin
busybox mkdir -p /proc /host /tools /scratch /new
busybox mount -t proc proc /proc
while read -r module; do
	insmod "/modules/$module"
done </modules/order

options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o "$options,ro,cache=loose" host /host
mount -t 9p -o "$options,ro,cache=loose" tools /tools
mount -t tmpfs tmpfs /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/tools:/host,upperdir=/scratch/upper,workdir=/scratch/work overlay /new

mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t devtmpfs devtmpfs /new/dev
mount -t tmpfs tmpfs /new/run
mkdir -p /new/dev/pts /new/run/lab /new/run/bin /new/usr/lib/modules
mount -t devpts devpts /new/dev/pts
mount -t 9p -o "$options,ro,cache=loose" modules /new/usr/lib/modules
mount -t 9p -o "$options" share /new/run/lab
cp /bin/busybox /new/run/bin/
exec switch_root /new /bin/bash /run/lab/guest.sh
