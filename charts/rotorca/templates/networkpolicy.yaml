{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $callers := $policy.grpcFrom }}
{{- range .Values.operators }}
  {{- $callers = append $callers (dict "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" .namespace))) | uniq }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "rotorca.metadata" (list . "" dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "rotorca.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: metrics}]
      {{- with $policy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- if and .Values.grpc.enabled $callers }}
    - ports: [{port: grpc}]
      from: {{ toJson $callers }}
    {{- end }}
    {{- if .Values.podInjection.enabled }}
    - ports: [{port: webhook}]
      {{- with $policy.webhookFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
  {{- with $policy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
