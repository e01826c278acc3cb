{{- $settings := .Values.metrics.prometheusRule }}
{{- if $settings.enabled }}
{{- $selector := printf `installation="%s/%s"` .Release.Namespace (include "rotorca.name" .) }}
{{- $group := (.Files.Get "files/alerts.yaml" | replace `installation!=""` $selector | fromYaml).groups | first }}
{{- $rules := list }}
{{- $unknown := $settings.disabled }}
{{- range $group.rules }}
  {{- $unknown = without $unknown .alert }}
  {{- if not (has .alert $settings.disabled) }}
    {{- $_ := mergeOverwrite .labels $settings.alertLabels }}
    {{- if $settings.runbookURL }}
      {{- $_ := set .annotations "runbook_url" (printf "%s#%s" $settings.runbookURL (lower .alert)) }}
    {{- end }}
    {{- $rules = append $rules . }}
  {{- end }}
{{- end }}
{{- with $unknown }}{{ fail (printf "metrics.prometheusRule.disabled: there is no alert %q" (first .)) }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "rotorca.metadata" (list . "" $settings.labels) | nindent 2 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
