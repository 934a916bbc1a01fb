apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ipvs-proxy
  labels: {k8s-app: ipvs-proxy}
spec:
  selector:
    matchLabels: {k8s-app: ipvs-proxy}
  template:
    metadata:
      labels: {k8s-app: ipvs-proxy}
    spec:
      serviceAccountName: ipvs-proxy
      hostNetwork: true
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      affinity:
        # The two would undo each other's work, so wait for kube-proxy to leave.
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              namespaces: [kube-system]
              labelSelector:
                matchLabels: {k8s-app: kube-proxy}
      containers:
        - name: ipvs-proxy
          image: localhost/ipvs-proxy:dev
          command: [ipvs-proxy]
          args:
            - --config=/etc/ipvs-proxy/config.conf
            - --hostname-override=$(NODE_NAME)
            - --master=$(API_SERVER)
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            # There is no default: the API server's ClusterIP works only once
            # a proxy runs, so a node would not recover from a reboot.
            - name: API_SERVER
              valueFrom:
                configMapKeyRef: {name: ipvs-proxy, key: apiServer}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          # /readyz fails until the proxy has its Node and has synced once, which
          # halts a bad rollout. /livez does not depend on the API server.
          readinessProbe:
            httpGet: {path: /readyz, port: 10256}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: 10256}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: config, mountPath: /etc/ipvs-proxy, readOnly: true}
            - {name: modules, mountPath: /lib/modules, readOnly: true}
            - {name: xtables-lock, mountPath: /run/xtables.lock}
            - {name: socket, mountPath: /run/ipvs-proxy}
      volumes:
        - name: config
          configMap: {name: ipvs-proxy}
        - name: modules
          hostPath: {path: /lib/modules}
        - name: xtables-lock
          hostPath: {path: /run/xtables.lock, type: FileOrCreate}
        # For the commands that ask the proxy, such as "ipvs-proxy status".
        - name: socket
          emptyDir: {}
