#!/bin/sh
# The second part of `make demo`. It runs in a guest with `hidden` and `names` on.

uw mark "6. A process is hidden: an empty folder is mounted over its place in /proc"
mkdir -p /tmp/.cache
cp /bin/busybox /tmp/.cache/sleep
/tmp/.cache/sleep 1000 &
mount -t tmpfs none /proc/$!
echo "The guest's own ps shows $(ps | grep -c "^ *$! ") processes with pid $!."

sleep 40
uw mark "It was named from the kernel's list of tasks, and then detected by counting alone"
kill $!
