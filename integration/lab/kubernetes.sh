# shellcheck shell=bash
# One Kubernetes node, for `engine`: etcd, the API server, kubelet, CRI and CNI.
# With no scheduler or controller manager, pods name their node, and we make the default account.

node_address=10.199.0.1
cgroup_driver=cgroupfs
[ "${LAB_GUEST:-}" != systemd ] || cgroup_driver=systemd

# kubelet writes these machine-wide settings unless they hold its values already. Show it plain
# files, over directories that are read-only in case it wants more.
shield_sysctls() {
  local directory setting file
  for directory in /proc/sys/{vm,kernel}; do mount --bind -o ro "$directory" "$directory"; done
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
}

# One certificate is the authority, both servers, every client and the token signer.
run_control_plane() {
  openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout key.pem -out cert.pem -subj /O=system:masters/CN=lab \
    -addext "subjectAltName=IP:127.0.0.1,IP:$node_address" 2>/dev/null
  daemon etcd --data-dir /var/lib/etcd --unsafe-no-fsync
  daemon kube-apiserver --allow-privileged --etcd-servers http://127.0.0.1:2379 --advertise-address "$node_address" \
    --tls-cert-file cert.pem --tls-private-key-file key.pem --client-ca-file cert.pem \
    --kubelet-client-certificate cert.pem --kubelet-client-key key.pem --kubelet-preferred-address-types InternalIP \
    --service-account-key-file key.pem --service-account-signing-key-file key.pem \
    --service-account-issuer https://kubernetes.default.svc --service-cluster-ip-range 10.96.0.0/24
  kubectl config set-cluster lab --server https://127.0.0.1:6443 --certificate-authority cert.pem
  kubectl config set-credentials lab --client-certificate cert.pem --client-key key.pem
  kubectl config set-context lab --cluster lab --user lab
  kubectl config use-context lab
}

# handler NAME BINARY
handler() {
  cat >>/etc/containerd/config.toml <<END
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.$1]
runtime_type = 'io.containerd.runc.v2'
pod_annotations = ['agentrt/*']
options.BinaryName = '$2'
options.SystemdCgroup = $([ $cgroup_driver = systemd ] && echo true || echo false)
END
  printf -- '---\n{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: %s}, handler: %s}\n' "$1" "$1" >>classes.yaml
}

run_cri() {
  local slot
  configure_containerd
  cat >/etc/containerd/config.toml <<'END'
version = 3
[plugins.'io.containerd.cri.v1.images'.pinned_images]
sandbox = 'lab.test/pause:1'
[plugins.'io.containerd.cri.v1.runtime']
restrict_oom_score_adj = true # lowering a score takes CAP_SYS_RESOURCE, which a test host may lack
END
  handler runc runc
  handler agentrt /usr/bin/agentrt
  for isolation in gvisor vm; do
    [ -L "/usr/bin/agentrt-$isolation" ] || continue
    rm "/usr/bin/agentrt-$isolation"
    # The machine's own flag would be given twice.
    PATH=/usr/lib/agentrt:$PATH agentrt install containerd --isolation "$isolation" --binary /usr/bin/agentrt
    # shellcheck disable=SC2154 # from common.sh
    printf -- '---\n' | cat - "$checkout/packaging/kubernetes/runtime-class-$isolation.yaml" >>classes.yaml
  done
  # shellcheck disable=SC2154 # from common.sh
  for slot in "${slots[@]}"; do handler "$slot" "/opt/lab/slots/$slot"; done
  run_containerd
  busybox | ctr -n k8s.io image import -
  archive lab.test/pause:1 '["sh", "-c", "trap exit TERM INT; sleep 2147483647 & wait"]' | ctr -n k8s.io image import -
}

run_kubelet() {
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $PWD/cert.pem}}
cgroupDriver: $cgroup_driver
failCgroupV1: false
failSwapOn: false
clusterDNS: [10.200.0.53]
clusterDomain: cluster.local
syncFrequency: 2s
# The disk is the host's, and no image can be pulled again.
evictionHard: {memory.available: 10Mi}
imageGCHighThresholdPercent: 100
END
  daemon kubelet --config kubelet.yaml --kubeconfig /root/.kube/config --node-ip "$node_address"
  await kubelet kubectl wait --for condition=Ready node/lab --timeout 1s
}

start_node() {
  ln -s /opt/lab/kubernetes/bin/{etcd,kube-apiserver,kubectl,kubelet} /usr/bin/
  mkdir /etc/kubernetes
  cd /etc/kubernetes || return
  shield_sysctls
  run_control_plane
  run_cri
  await kube-apiserver kubectl get --raw /readyz
  await kube-apiserver kubectl create serviceaccount default
  kubectl create configmap kube-root-ca.crt --from-file ca.crt=cert.pem
  kubectl create -f classes.yaml
  run_kubelet
}
