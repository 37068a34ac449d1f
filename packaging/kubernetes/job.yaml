# An agent's task. The hosts that it may reach are in /etc/agentrt/profiles/kubernetes.toml on the
# node; an annotation can only shorten its deadline.
apiVersion: batch/v1
kind: Job
metadata:
  name: agent-task
spec:
  backoffLimit: 0
  template:
    metadata:
      annotations:
        agentrt/timeout: 30m
    spec:
      runtimeClassName: agentrt
      restartPolicy: Never
      containers:
        - name: agent
          image: busybox
          command: [sh, -c, "id && cat /dev/agentrt/policy"]
          workingDir: /work
          volumeMounts:
            - name: work
              mountPath: /work
          resources:
            limits:
              cpu: "1"
              memory: 1Gi
      volumes:
        - name: work
          emptyDir: {}
