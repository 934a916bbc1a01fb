apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "ipvs-proxy.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels:
      {{- include "ipvs-proxy.selector" . | nindent 6 }}
  updateStrategy: {{ toJson .Values.updateStrategy }}
  template:
    metadata:
      labels:
        {{- merge (include "ipvs-proxy.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # The proxy does not notice a ConfigMap update; this restarts it.
        checksum/config: {{ toJson .Values.config | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      hostNetwork: true
      priorityClassName: {{ quote .Values.priorityClassName }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity:
        # The two would undo each other's work, so wait for kube-proxy to leave.
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              namespaces: [kube-system]
              labelSelector:
                matchLabels: {k8s-app: kube-proxy}
      {{- if not .Values.privileged }}
      initContainers:
        # Loads IPVS and sets the sysctls, which other containers cannot write.
        - name: init
          {{- include "ipvs-proxy.image" . | nindent 10 }}
          command: [ipvs-proxy]
          args: [--config=/etc/ipvs-proxy/config.conf, --init-only]
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/ipvs-proxy, readOnly: true}
            - {name: modules, mountPath: /lib/modules, readOnly: true}
      {{- end }}
      containers:
        - name: ipvs-proxy
          {{- include "ipvs-proxy.image" . | nindent 10 }}
          command: [ipvs-proxy]
          args:
            - --config=/etc/ipvs-proxy/config.conf
            - --hostname-override=$(NODE_NAME)
            - --master={{ required "set apiServer to a URL of the API server that nodes reach without a Service" .Values.apiServer }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          securityContext:
            readOnlyRootFilesystem: true
            {{- if .Values.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              # iptables opens a raw socket to look up an ipset, hence NET_RAW.
              add: [NET_ADMIN, NET_RAW]
            {{- end }}
          resources: {{ toJson .Values.resources }}
          # /readyz fails until the proxy has its Node and has synced once, which
          # halts a bad rollout. /livez does not depend on the API server.
          readinessProbe:
            httpGet: {path: /readyz, {{ include "ipvs-proxy.probeTarget" . }} }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, {{ include "ipvs-proxy.probeTarget" . }} }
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
          configMap:
            name: {{ .Release.Name | quote }}
        - name: modules
          hostPath: {path: /lib/modules}
        - name: xtables-lock
          hostPath: {path: /run/xtables.lock, type: FileOrCreate}
        # For the commands that ask the proxy, such as "ipvs-proxy status".
        - name: socket
          emptyDir: {}
