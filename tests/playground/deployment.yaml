# Three pods on the node `sim`, which runs nothing: the annotations say what they appear to do.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels: { app: web }
  template:
    metadata:
      labels: { app: web }
      annotations:
        sim.davit.dev/start-delay: 500ms
        sim.davit.dev/logs: listening on port 80
    spec:
      nodeSelector: { kubernetes.io/hostname: sim }
      tolerations:
        - { key: virtual-kubelet.io/provider, operator: Exists }
      containers:
        - { name: web, image: nginx }
