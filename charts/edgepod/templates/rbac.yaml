{{- $gatewayKinds := list "gatewayclasses" "gateways" "listenersets" "httproutes" "grpcroutes" "tlsroutes" "tcproutes" "udproutes" "backendtlspolicies" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: edgepod
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "edgepod.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edgepod
  labels:
    {{- include "edgepod.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, ingressclasses]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses/status]
    verbs: [patch]
  - apiGroups: [gateway.networking.k8s.io]
    resources:
      {{- range $gatewayKinds }}
      - {{ . }}
      {{- end }}
      - referencegrants
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources:
      {{- range $gatewayKinds }}
      - {{ . }}/status
      {{- end }}
    verbs: [patch]
  {{- if .Values.gatewayClass.enabled }}
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses]
    verbs: [create]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses]
    resourceNames: [{{ .Values.gatewayClass.name | quote }}]
    verbs: [patch]
  {{- end }}
  - apiGroups: [traefik.io, traefik.containo.us]
    resources: [middlewares]
    verbs: [list, watch]
  - apiGroups: [gateway.envoyproxy.io]
    resources: [securitypolicies, clienttrafficpolicies, backendtrafficpolicies, envoyextensionpolicies]
    verbs: [list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [clustertrustbundles]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      {{- range $gatewayKinds }}
      - {{ . }}.gateway.networking.k8s.io
      {{- end }}
      - referencegrants.gateway.networking.k8s.io
      - middlewares.traefik.io
      - middlewares.traefik.containo.us
      - securitypolicies.gateway.envoyproxy.io
      - clienttrafficpolicies.gateway.envoyproxy.io
      - backendtrafficpolicies.gateway.envoyproxy.io
      - envoyextensionpolicies.gateway.envoyproxy.io
      - cloudflaretunnels.cloudflare.unmango.dev
      - cloudflareds.cloudflare.unmango.dev
      - dnsrecords.cloudflare.unmango.dev
      - edgepods.cloudflare.unmango.dev
      - cloudflaregatewayconfigs.cloudflare.unmango.dev
      - tunnelbindings.cloudflare.unmango.dev
      - cloudflareloadbalancers.cloudflare.unmango.dev
      - cloudflareaccesspolicies.cloudflare.unmango.dev
      - routepolicies.cloudflare.unmango.dev
    verbs: [get]
  - apiGroups: [cloudflare.unmango.dev]
    resources: [cloudflaretunnels, cloudflareds, dnsrecords, cloudflareloadbalancers, cloudflareaccesspolicies, edgepods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [cloudflare.unmango.dev]
    resources: [cloudflaregatewayconfigs, tunnelbindings, routepolicies]
    verbs: [list, watch]
  - apiGroups: [cloudflare.unmango.dev]
    resources:
      - cloudflaretunnels/status
      - cloudflareds/status
      - dnsrecords/status
      - cloudflareloadbalancers/status
      - cloudflareaccesspolicies/status
      - tunnelbindings/status
      - routepolicies/status
      - edgepods/status
      - cloudflaregatewayconfigs/status
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments, daemonsets]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [list, watch]
  # For a hand-off: to know proxies by their tokens, to name what blocks them, and to have this role own them.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [edgepod]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edgepod
  labels:
    {{- include "edgepod.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edgepod}
{{ include "edgepod.subjects" . }}
---
# Never bound across the cluster. The controller binds it in a namespace while it has work there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edgepod-tenant
  labels:
    {{- include "edgepod.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments, daemonsets]
    verbs: [get, create, patch, delete]
  - apiGroups: [""]
    resources: [serviceaccounts, services]
    verbs: [create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: edgepod
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "edgepod.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  # To keep the edge pods on living nodes, and for `edgepod doctor` to say why one is not ready.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
{{- range $name, $role := dict "edgepod" (list "Role" "edgepod") "edgepod-own-namespace" (list "ClusterRole" "edgepod-tenant") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "edgepod.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ first $role }}, name: {{ last $role }}}
{{ include "edgepod.subjects" $ }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edgepod-binder
  labels:
    {{- include "edgepod.labels" . | nindent 4 }}
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    resourceNames: [edgepod-tenant]
    verbs: [delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [edgepod-tenant]
    verbs: [bind]
{{- range .Values.rbac.namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ eq . "*" | ternary "ClusterRoleBinding" "RoleBinding" }}
metadata:
  name: edgepod-binder
  {{- if ne . "*" }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "edgepod.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edgepod-binder}
{{ include "edgepod.subjects" $ }}
{{- end }}
