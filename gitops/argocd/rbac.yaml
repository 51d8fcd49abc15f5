# For "Run now". Argo CD's server may patch anything in its own cluster, but may create only Jobs and Workflows.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: argocd-server-onset
rules:
- apiGroups: [onset.dev]
  resources: [runs]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: argocd-server-onset
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: argocd-server-onset}
subjects:
- {kind: ServiceAccount, name: argocd-server, namespace: argocd}
