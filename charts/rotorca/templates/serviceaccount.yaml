apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "rotorca.metadata" (list . "" dict) | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
