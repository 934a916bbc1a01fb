apiVersion: v1
kind: ServiceAccount
metadata:
  name: ipvs-proxy
---
# A subset of system:node-proxier.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ipvs-proxy
rules:
  - apiGroups: [""]
    resources: [services, nodes]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ipvs-proxy
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ipvs-proxy}
subjects:
  - {kind: ServiceAccount, name: ipvs-proxy}
