# shellcheck shell=bash disable=SC2034
# Names and helpers that the scripts in this folder share.

E2E=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
REPO=$(dirname "$E2E")
CACHE=${ONSET_CACHE:-/var/cache/onset}
STATE=/var/tmp/onset-cluster-${ONSET_CLUSTER_NAME:-default}
NODE_IP=10.244.0.1
IMAGE=localhost/onset:dev
IMAGE_ARCHIVE=$REPO/dist/image.tar
BUSYBOX_IMAGE=localhost/busybox:1
BUSYBOX_ARCHIVE=$CACHE/busybox.tar
export PATH=$CACHE/bin:$PATH:/usr/sbin:/sbin

die() {
  printf '%s\n' "${0##*/}: $1" "${@:2}" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Prints the comment at the top of the running script.
usage() {
  sed -n '2,/^set /s/^# \{0,1\}//p' "$0" >&2
  exit 2
}
