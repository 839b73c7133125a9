# The further rights that a Site with `kueue.rules` needs, to follow jobs. They show the spec of every pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-reconciler-jobs
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-reconciler-jobs
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpu-reconciler-jobs}
subjects:
  - {kind: ServiceAccount, name: gpu-reconciler, namespace: gpu-reconciler}
