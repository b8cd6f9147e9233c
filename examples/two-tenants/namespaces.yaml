# Steers each tenant's pods to its own node with two admission plug-ins that are part of every API server.
# Turn them on with --enable-admission-plugins=PodNodeSelector,PodTolerationRestriction.
apiVersion: v1
kind: Namespace
metadata:
  name: team-a
  annotations:
    scheduler.alpha.kubernetes.io/node-selector: namespace.davit.dev/team-a=true
    scheduler.alpha.kubernetes.io/defaultTolerations: '[{"key": "virtual-kubelet.io/provider", "operator": "Exists"}]'
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-b
  annotations:
    scheduler.alpha.kubernetes.io/node-selector: namespace.davit.dev/team-b=true
    scheduler.alpha.kubernetes.io/defaultTolerations: '[{"key": "virtual-kubelet.io/provider", "operator": "Exists"}]'
