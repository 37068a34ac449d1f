# Installs agentrt and its profile on every Linux node that runs containerd under systemd.
# Build the image from the Dockerfile beside this, push it, and put its name in both places below.
# After a change to the profile: kubectl -n kube-system rollout restart daemonset/agentrt-installer
apiVersion: v1
kind: ConfigMap
metadata:
  name: agentrt-profiles
  namespace: kube-system
data:
  kubernetes.toml: |
    [network]
    allow = []
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agentrt-installer
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: agentrt-installer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: agentrt-installer
    spec:
      nodeSelector:
        kubernetes.io/os: linux
      automountServiceAccountToken: false
      hostPID: true
      initContainers:
        - name: install
          image: agentrt-installer
          securityContext:
            privileged: true
          volumeMounts:
            - name: profiles
              mountPath: /profiles
      # A DaemonSet's pod has to stay. This part of it has no privileges.
      containers:
        - name: done
          image: agentrt-installer
          command: [sleep, infinity]
          securityContext:
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      terminationGracePeriodSeconds: 1
      volumes:
        - name: profiles
          configMap:
            name: agentrt-profiles
