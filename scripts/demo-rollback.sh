#!/bin/sh
# The third part of `make demo`. It runs on the host, and takes the `underwatch` command to use.
set -e
underwatch=$1
folder=$(mktemp -d)
export UNDERWATCH_SOCKET="$folder/socket"

"$underwatch" run --quiet --socket "$UNDERWATCH_SOCKET" &
machine=$!
trap 'kill $machine 2> /dev/null || true; wait; rm -rf "$folder"' EXIT
until [ -S "$UNDERWATCH_SOCKET" ]; do
    kill -0 $machine
    sleep 0.2
done

show() {
    printf '\n$ underwatch %s\n' "$*"
    "$underwatch" "$@"
}

echo "7. The guest's files are deleted, and a rollback brings them back"
"$underwatch" exec -- sh -c 'mkdir -p /home/work; cd /home/work; echo "Chapter 1" > thesis; seq 9 > accounts'
show checkpoint --sync
show exec -- rm -rv /home/work
show diff
show rollback --end
show exec -- cat /home/work/thesis
"$underwatch" stop
