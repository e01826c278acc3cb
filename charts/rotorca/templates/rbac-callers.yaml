{{- $name := include "rotorca.qualifiedName" . }}

{{- /* An operator needs `use` both in the target namespace and in rotorca's own. */}}
{{- range $operator := .Values.operators }}
  {{- $rules := list (dict "apiGroups" (list "rotorca.io") "resources" (list "profiles") "resourceNames" .profiles "verbs" (list "use")) }}
  {{- $grant := dict "root" $ "name" (printf "%s:use:%s:%s" $name .namespace .serviceAccount) "accounts" (list .) "rules" (toYaml $rules) }}
  {{- with .namespaces | default $.Values.rbac.namespaces }}
    {{- range append . $.Release.Namespace | uniq }}
      {{- include "rotorca.grant" (merge (dict "namespace" .) $grant) }}
    {{- end }}
  {{- else }}
    {{- include "rotorca.grant" $grant }}
  {{- end }}
{{- end }}

{{- with .Values.metrics.readers }}
  {{- $rules := list (dict "nonResourceURLs" (list "/metrics") "verbs" (list "get")) }}
  {{- include "rotorca.grant" (dict "root" $ "name" (print $name ":metrics") "accounts" . "rules" (toYaml $rules)) }}
{{- end }}
