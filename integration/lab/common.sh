# shellcheck shell=bash
# Shared by the lab's scripts.
set -euo pipefail

lab=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
# shellcheck disable=SC2034 # for the scripts that source this one
checkout=${lab%/*/*} cache=${AGENTRT_LAB:-/var/cache/agentrt-lab}

say() { printf 'lab: %s\n' "$*" >&2; }

die() {
  say "$*"
  exit 1
}

# wait_for SECONDS COMMAND...: repeat COMMAND, silenced, until it succeeds.
wait_for() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@" >/dev/null 2>&1; do
    if ((SECONDS >= deadline)); then
      say "gave up waiting for: $*"
      return 1
    fi
    sleep 0.1
  done
}

# need PACKAGE...: install the Debian packages that this machine lacks.
need() {
  local package missing=()
  for package; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  mkdir -p "$cache"
  say "installing ${missing[*]}"
  flock "$cache/apt.lock" env DEBIAN_FRONTEND=noninteractive sh -c \
    'apt-get -qq update; apt-get -qq install -y --no-install-recommends "$@"' sh "${missing[@]}" >/dev/null
}

kubernetes_programs=(etcd kube-apiserver kubectl kubelet)

can_get_kubernetes() {
  type -P "${kubernetes_programs[@]}" >/dev/null || type -P micromamba >/dev/null
}

binary_under_test() {
  readlink -e "${AGENTRT:-${CARGO_TARGET_DIR:-$checkout/target}/debug/agentrt}" ||
    die "build agentrt first, or name the binary in AGENTRT"
}

# as_user COMMAND...: as the machine's ordinary user.
as_user() {
  setpriv --reuid lab --regid lab --clear-groups env USER=lab HOME=/home/lab XDG_RUNTIME_DIR=/run/user/1500 \
    DOCKER_HOST=unix:///run/user/1500/docker.sock "$@"
}

# Guards the scripts that rewrite /etc.
inside_only() {
  [[ -n ${LAB_ENGINE:-} && -d /opt/lab/busybox ]] || die "this runs only inside integration/lab/machine"
}

# shellcheck disable=SC2034 # for the scripts that source this one
slots=(lab-{0..15})
