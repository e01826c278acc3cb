apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rotorca.metadata" (list . "-config" dict) | nindent 2 }}
data:
  config.yaml: |
    {{- include "rotorca.config" . | nindent 4 }}
