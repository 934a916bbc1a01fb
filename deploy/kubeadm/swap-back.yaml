# Undoes patch.yaml, and cleans nothing. kube-proxy has no /readyz, so with only
# its image back, its pods would never turn ready and the rollout would stop.
#
#   sed "s|KUBE_PROXY_IMAGE|$KUBE_PROXY_IMAGE|" deploy/kubeadm/swap-back.yaml |
#     kubectl -n kube-system patch daemonset kube-proxy --patch-file /dev/stdin
spec:
  template:
    spec:
      containers:
        - name: kube-proxy
          image: KUBE_PROXY_IMAGE
          readinessProbe:
            httpGet: {path: /healthz, port: 10256}
