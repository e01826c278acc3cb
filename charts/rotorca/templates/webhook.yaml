{{- if .Values.podInjection.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "rotorca.qualifiedName" . }}
  labels:
    {{- include "rotorca.labels" . | nindent 4 }}
webhooks:
  - name: inject.rotorca.io
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: {{ include "rotorca.name" . | quote }}
        namespace: {{ .Release.Namespace | quote }}
        path: /inject
        port: 443
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
        scope: Namespaced
    objectSelector:
      matchExpressions:
        - key: rotorca.io/inject
          {{- if .Values.podInjection.ownProfilesOnly }}
          operator: In
          values:
            {{- range .Values.profiles }}
            - {{ quote .name }}
            {{- end }}
          {{- else }}
          operator: Exists
          {{- end }}
    {{- with .Values.podInjection.namespaceSelector }}
    namespaceSelector:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    sideEffects: NoneOnDryRun
    reinvocationPolicy: IfNeeded
    failurePolicy: {{ .Values.podInjection.failurePolicy }}
    timeoutSeconds: {{ .Values.podInjection.timeoutSeconds | int }}
{{- end }}
