apiVersion: v2
name: davit
description: Makes backends appear as Kubernetes nodes, through sandboxed WebAssembly providers
type: application
version: 0.1.0
appVersion: 0.1.0
