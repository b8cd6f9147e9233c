# A real container on the node `podman`. The image is made from this machine's busybox.
apiVersion: batch/v1
kind: Job
metadata:
  name: hello
spec:
  backoffLimit: 0
  template:
    spec:
      nodeSelector: { kubernetes.io/hostname: podman }
      restartPolicy: Never
      containers:
        - name: hello
          image: localhost/busybox:test
          command: [sh, -c, 'echo "Hello from a real container: $(hostname) at $POD_IP on $(uname -sr)"']
          env:
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
