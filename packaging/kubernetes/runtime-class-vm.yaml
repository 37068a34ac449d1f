# Its nodes need KVM, QEMU, virtiofsd, and `agentrt install containerd --isolation vm`.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: agentrt-vm
handler: agentrt-vm
