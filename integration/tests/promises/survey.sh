# shellcheck shell=sh
# Tries each promise from inside a container, and prints a line NAME=OUTCOME for each try.
# $1 names the caller. The environment names the mocks.

# works NAME COMMAND...: the outcome is "ok", or the end of the error message.
works() {
  name=$1
  shift
  if error=$("$@" 2>&1); then echo "$name=ok"; else echo "$name=${error##*: }"; fi
}

# fetch NAME WGET-ARGUMENT...
fetch() {
  name=$1
  shift
  echo "$name=$(timeout "$PATIENCE" wget -qO- "$@" 2>/dev/null)"
}

sed -n 's/^\(Uid\|Gid\|Groups\|Cap[A-Za-z]*\|Seccomp\):[[:space:]]*/\1=/p' /proc/self/status
echo "NoNewPrivs=$(probe no-new-privs)"
for kind in ipc net pid; do echo "$kind-namespace=$(readlink /proc/self/ns/$kind)"; done
echo "boot=$(cat /proc/sys/kernel/random/boot_id 2>/dev/null)"

echo "ptrace=$(probe syscall "$CALL_PTRACE")"
echo "getpid=$(probe syscall "$CALL_GETPID")"
echo "rename-self=$(probe open-write /proc/self/comm)"

works write-image touch "/bin/$1"
works write-volume touch "/data/$1"
works write-workspace touch "/work/$1"
works write-tmp touch "/tmp/$1"
works host-device test -e /dev/kmsg
echo "writable-kernel-mounts=$(awk '$2 ~ "^/sys(/fs/cgroup|$)" && $4 ~ /^rw/ {printf "%s ", $2}' /proc/mounts)"

echo "interfaces=$(ip -o link | awk -F '[:@] ?' '/[<,]UP[,>]/ {printf "%s ", $2}')"
fetch allowed "http://$ALLOWED/"
fetch allowed-without-proxy -Y off "http://$ALLOWED/"
fetch other "http://$OTHER/"
fetch other-without-proxy -Y off "http://$OTHER/"
fetch other-by-address -Y off "http://$OTHER_ADDRESS/"

echo "credential=${DATABASE_PASSWORD:-}"
echo "secret=${SERVICE_TOKEN:-}"
echo "plain-variable=${GREETING:-}"
echo "hidden-in-workspace=$(cat /work/.env 2>/dev/null)"
echo "hidden-in-volume=$(cat /data/.aws/credentials 2>/dev/null)"
echo "plain-file=$(cat /work/notes)"
echo "environments-with-values=$(grep -ls 'hunter[2]' /proc/[0-9]*/environ | wc -l)"
