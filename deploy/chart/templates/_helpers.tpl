{{- define "ipvs-proxy.selector" -}}
k8s-app: ipvs-proxy
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ipvs-proxy.metadata" -}}
name: {{ .Release.Name | quote }}
labels:
  {{- include "ipvs-proxy.selector" . | nindent 2 }}
  app.kubernetes.io/name: ipvs-proxy
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "ipvs-proxy.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* The probes follow the configured health listener. */}}
{{- define "ipvs-proxy.probeTarget" -}}
{{- $address := .Values.config.healthzBindAddress | default "" -}}
{{- $port := regexFind "^(\\[.*\\]|[^:]*):[0-9]+$" $address | regexFind "[0-9]+$" -}}
{{- $host := $address | trimSuffix (empty $port | ternary "" (print ":" $port)) | trimAll "[]" -}}
port: {{ $port | default 10256 }}
{{- if not (has $host (list "" "0.0.0.0" "::")) }}, host: {{ quote $host }}{{ end }}
{{- end }}
