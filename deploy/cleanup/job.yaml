# Removes what ipvs-proxy and kube-proxy left in the kernel of one node. Its
# Services stop working until a proxy runs there again.
#
#   sed "s|localhost/ipvs-proxy:dev|$IMAGE|; s|NODE_NAME|$NODE|" deploy/cleanup/job.yaml | kubectl create -f -
apiVersion: batch/v1
kind: Job
metadata:
  generateName: ipvs-proxy-cleanup-
  namespace: kube-system
  labels: {k8s-app: ipvs-proxy-cleanup}
spec:
  backoffLimit: 2
  # A Job that never got its turn must not clean the node weeks later.
  activeDeadlineSeconds: 600
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {k8s-app: ipvs-proxy-cleanup}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      hostNetwork: true
      tolerations:
        - operator: Exists
      affinity:
        # Not nodeName, which would bypass the scheduler and so the rule below.
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchFields:
                  - {key: metadata.name, operator: In, values: ["NODE_NAME"]}
        # Wait while a proxy's pod is on the node, and keep one from starting.
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              namespaceSelector: {}
              labelSelector:
                matchExpressions:
                  - {key: k8s-app, operator: In, values: [kube-proxy, ipvs-proxy, ipvs-proxy-canary]}
      containers:
        - name: cleanup
          image: localhost/ipvs-proxy:dev
          command: [ipvs-proxy]
          # Add --dry-run to get a list in the log, and remove nothing.
          args: [--cleanup]
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, NET_RAW]
          volumeMounts:
            - {name: xtables-lock, mountPath: /run/xtables.lock}
      volumes:
        - name: xtables-lock
          hostPath: {path: /run/xtables.lock, type: FileOrCreate}
