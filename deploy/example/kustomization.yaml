# Set the image and the API server here, and the pod range in config.conf. Then:
#
#   kubectl apply -k deploy/example
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - ../base
# To run without privileges, after a privileged init container:
#components: [../net-admin]
images:
  - name: localhost/ipvs-proxy
    newName: localhost/ipvs-proxy
    newTag: dev
configMapGenerator:
  - name: ipvs-proxy
    behavior: replace
    files:
      - config.conf
    literals:
      # An address that nodes reach without a Service.
      - apiServer=https://api.cluster.invalid:6443
