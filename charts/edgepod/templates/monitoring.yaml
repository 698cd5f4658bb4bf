{{- $metrics := .Values.metrics | default dict }}
{{- $labels := merge (include "edgepod.labels" . | fromYaml) ($metrics.labels | default dict) }}
{{- if $metrics.podMonitor }}
{{- if or (hasPrefix "127." .Values.healthHost) (eq .Values.healthHost "[::1]") }}
{{- fail "metrics.podMonitor needs healthHost=0.0.0.0, or [::] with IPv6; otherwise Prometheus cannot reach /metrics" }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: edgepod
  namespace: {{ .Release.Namespace }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  # A tunnel's proxies run in its own namespace.
  namespaceSelector: {any: true}
  selector:
    matchLabels: {app.kubernetes.io/name: edgepod}
    matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [edge, spare, controller, proxy]}]
  # The pods declare no port, so the address is put together.
  podMetricsEndpoints:
    - path: /metrics
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_ip], regex: "([^:]+)", targetLabel: __address__, replacement: "$1:{{ .Values.ports.health }}"}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", targetLabel: __address__, replacement: "[$1]:{{ .Values.ports.health }}"}
        {{- with .Values.clusterName }}
        - {action: replace, targetLabel: site, replacement: {{ quote . }}}
        {{- end }}
{{- end }}
{{- if $metrics.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: edgepod
  namespace: {{ .Release.Namespace }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $metrics.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: edgepod-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (dict "grafana_dashboard" "1") $labels | toYaml | nindent 4 }}
data:
  edgepod.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
