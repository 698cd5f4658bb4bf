{{/* Names are fixed, not taken from the release: a cluster has one install, and the controller relies on them. */}}
{{- define "edgepod.selector" -}}
app.kubernetes.io/name: edgepod
app.kubernetes.io/component: edge
{{- end }}

{{- define "edgepod.labels" -}}
app.kubernetes.io/name: edgepod
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "edgepod.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: edgepod
    namespace: {{ .Release.Namespace }}
{{- end }}

{{/* Helm 3 cannot both --create-namespace and own it, and no Helm takes an existing namespace unasked. */}}
{{- define "edgepod.managesNamespace" -}}
{{- if eq (toString .Values.namespace.manage) "auto" }}
{{- $existing := lookup "v1" "Namespace" "" .Release.Namespace }}
{{- $ours := eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $existing) .Release.Name }}
{{- $builtIn := or (eq .Release.Namespace "default") (hasPrefix "kube-" .Release.Namespace) }}
{{- $free := and (not $existing) (not $builtIn) (semverCompare ">=4.0.0-0" .Capabilities.HelmVersion.Version) }}
{{- if or $ours $free }}true{{ end }}
{{- else if .Values.namespace.manage }}true{{ end }}
{{- end }}
