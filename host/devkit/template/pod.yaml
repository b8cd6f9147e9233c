apiVersion: v1
kind: Pod
metadata:
  name: hello
spec:
  nodeSelector:
    type: virtual-kubelet
  tolerations:
    - {key: virtual-kubelet.io/provider, value: "PROVIDER_NAME"}
  containers:
    - name: main
      image: busybox:1.36
      command: [sh, -c, "echo hello from a pod; exec sleep 3600"]
