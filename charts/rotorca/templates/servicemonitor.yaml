{{- $monitor := .Values.metrics.serviceMonitor }}
{{- if $monitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "rotorca.metadata" (list . "" $monitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "rotorca.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      interval: {{ $monitor.interval }}
      {{- if .Values.metrics.secure }}
      scheme: https
      tlsConfig:
        serverName: {{ include "rotorca.serviceHost" . }}
        ca:
          configMap: {name: "{{ include "rotorca.name" . }}-trust", key: ca.crt}
      {{- with $monitor.tokenSecret }}
      authorization:
        credentials: {{ toJson . }}
      {{- else }}
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      {{- end }}
      {{- end }}
{{- end }}
