# The account, and the rights that keeping Kueue's quotas in step needs. See docs/guides/connect-kueue.md.
apiVersion: v1
kind: Namespace
metadata:
  name: gpu-reconciler
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpu-reconciler
  namespace: gpu-reconciler
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-reconciler-quota
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [resourceflavors, cohorts, clusterqueues, localqueues]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  # Only to create a tenant's namespace that is missing. Delete this rule if something else creates them.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-reconciler-quota
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpu-reconciler-quota}
subjects:
  - {kind: ServiceAccount, name: gpu-reconciler, namespace: gpu-reconciler}
