# ipvs-proxy as a DaemonSet of its own. Use it through a copy of ../example,
# which names the image and the API server.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - rbac.yaml
  - daemonset.yaml
# The name gets a hash of the content, so a change restarts the pods.
configMapGenerator:
  - name: ipvs-proxy
    files:
      - config.conf
