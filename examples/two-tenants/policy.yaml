# Does what namespaces.yaml does, for a cluster that serves MutatingAdmissionPolicy in place of those plug-ins.
# Apply it once, then for each tenant: kubectl label namespace NAME davit.dev/steer-pods=true
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: davit-steer-pods
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  failurePolicy: Fail
  reinvocationPolicy: Never
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >
          (has(object.spec.nodeSelector) ? [] : [JSONPatch{op: "add", path: "/spec/nodeSelector", value: {}}]) +
          [JSONPatch{
            op: "add",
            path: "/spec/nodeSelector/" + jsonpatch.escapeKey("namespace.davit.dev/" + request.namespace),
            value: "true"
          }]
    - patchType: JSONPatch
      jsonPatch:
        expression: >
          (has(object.spec.tolerations) ? [] : [JSONPatch{op: "add", path: "/spec/tolerations", value: []}]) +
          [JSONPatch{
            op: "add",
            path: "/spec/tolerations/-",
            value: {"key": "virtual-kubelet.io/provider", "operator": "Exists"}
          }]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: davit-steer-pods
spec:
  policyName: davit-steer-pods
  matchResources:
    namespaceSelector:
      matchLabels:
        davit.dev/steer-pods: "true"
