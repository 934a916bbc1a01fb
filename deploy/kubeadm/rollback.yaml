# Takes kubeadm's DaemonSet back to kube-proxy, and cleans each node just before
# kube-proxy starts there. docs/migrating.md has the commands.
#
# Remove the init container once the rollout is done: it would clean the node
# again for every new pod.
spec:
  template:
    spec:
      initContainers:
        - name: cleanup
          image: localhost/ipvs-proxy:dev
          command: [ipvs-proxy, --cleanup, --config=/var/lib/kube-proxy/config.conf]
          securityContext:
            privileged: true
          volumeMounts:
            - {name: kube-proxy, mountPath: /var/lib/kube-proxy}
            - {name: xtables-lock, mountPath: /run/xtables.lock}
      containers:
        - name: kube-proxy
          image: KUBE_PROXY_IMAGE
          # kube-proxy lacks the /readyz that patch.yaml asks for.
          readinessProbe:
            httpGet: {path: /healthz, port: 10256}
