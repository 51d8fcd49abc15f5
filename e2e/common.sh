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
DEBIAN_13=trixie
USUAL_KUBERNETES=1.34
KUBERNETES=${ONSET_KUBERNETES:-$USUAL_KUBERNETES}
# Any other version has a folder of its own, which comes first on PATH.
KUBERNETES_BIN=$CACHE/bin
[[ $KUBERNETES == "$USUAL_KUBERNETES" ]] || KUBERNETES_BIN=$CACHE/kubernetes-$KUBERNETES
export PATH=$KUBERNETES_BIN:$CACHE/bin:$PATH:/usr/sbin:/sbin
# Go programs collect garbage less often, which trades memory for processor time.
export GOGC=300

die() {
  printf '%s\n' "${0##*/}: $1" "${@:2}" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Prints how this machine reaches Debian's packages.
apt_settings() { apt-config dump | { grep -E '^Acquire::(https?::|Check-|Retries)' || true; }; }

# Prints the comment at the top of the running script.
usage() {
  sed -n '2,/^set /s/^# \{0,1\}//p' "$0" >&2
  exit 2
}

[[ $KUBERNETES =~ ^1\.[0-9]+$ ]] || die "ONSET_KUBERNETES must be a minor version such as 1.31, not ${KUBERNETES@Q}"
