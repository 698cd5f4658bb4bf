{{- /* Not in crds/, where Helm would never upgrade them. */}}
{{- if .Values.crds.enabled }}
{{ .Files.Get "files/crds.yaml" }}
{{- end }}
