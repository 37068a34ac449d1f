# Its nodes need runsc, and `agentrt install containerd --isolation gvisor`.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: agentrt-gvisor
handler: agentrt-gvisor
