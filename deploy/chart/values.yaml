image:
  # No image is published: build one, and name it here.
  repository: localhost/ipvs-proxy
  tag: dev
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Required: a URL of the API server that nodes reach without a Service. Its
# ClusterIP works only once a proxy runs.
apiServer: ""

# Fields of a KubeProxyConfiguration; see docs/configuration.md. Set at least
# clusterCIDR, or another detectLocalMode.
config:
  mode: ipvs

# Flags that have no field, such as --vip-binding=all.
extraArgs: []

# With false, the proxy has only NET_ADMIN and NET_RAW, after a privileged init container.
privileged: true

resources:
  requests: {cpu: 50m, memory: 64Mi}
priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
podAnnotations: {}
podLabels: {}
updateStrategy:
  type: RollingUpdate
  rollingUpdate: {maxUnavailable: 1}
