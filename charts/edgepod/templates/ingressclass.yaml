{{- if .Values.ingressClass.enabled }}
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: {{ .Values.ingressClass.name | quote }}
  labels:
    {{- include "edgepod.labels" . | nindent 4 }}
  annotations:
    ingressclass.kubernetes.io/is-default-class: {{ .Values.ingressClass.default | quote }}
spec:
  controller: cloudflare.unmango.dev/ingress-controller
{{- end }}
