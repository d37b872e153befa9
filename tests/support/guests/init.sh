#!/busybox sh
# shellcheck shell=sh disable=SC2154
# A guest's init: mounts the host's files, then runs each line that the host sends.
# The kernel's command line sets lab_name and lab_work.
set -e
/busybox mkdir -p /bin /dev /host /proc /sys
/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
xargs modprobe -a </modules

mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,ro,cache=loose root /host
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=mmap work "/host$lab_work"
for folder in proc sys dev; do mount --bind "/$folder" "/host/$folder"; done
mount -t tracefs tracefs /host/sys/kernel/tracing
mount -t debugfs debugfs /host/sys/kernel/debug
mkdir -p /dev/shm
mount -t tmpfs shm /host/dev/shm
mount -t tmpfs run /host/run
ln -s /proc/self/fd /dev/fd

hostname "$lab_name"
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
ip link set lo up

set -- /dev/vport*p1
exec 3<>"$1"
set +e
while read -r line <&3; do eval "$line"; done
poweroff -f
