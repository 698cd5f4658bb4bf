{{- $parameters := .Values.gatewayClass.parametersRef }}
{{- /* `helm upgrade --reuse-values` from a chart that had none brings none. */}}
{{- $services := merge (dict) (.Values.services | default dict) (dict "claimClassless" false "domain" "" "loadBalancer" false) }}
{{- $rescue := merge (dict) (.Values.rescue | default dict) (dict "apiHostname" "" "sshHostname" "" "sshNode" "" "sshPort" 22 "allow" dict) }}
{{- $lan := merge (dict) (.Values.lan | default dict) (dict "enabled" false "httpPort" 18080 "httpsPort" 18443 "udpPorts" "18000-18099") }}
{{- if and (not .Values.handoff.standby) (or $lan.enabled $rescue.apiHostname $rescue.sshHostname) }}
{{- fail "the rescue path and the LAN path are served by the edge pod, so they need handoff.standby" }}
{{- end }}
{{- $settings := dict
  "EDGEPOD_STATE_DIR" "/run/edgepod/state"
  "EDGEPOD_API_TOKEN_FILE" "/etc/edgepod/token"
  "EDGEPOD_TUNNEL_TOKEN_FILE" "/etc/edgepod/tunnel-token"
  "EDGEPOD_API_URL" .Values.cloudflare.apiUrl
  "EDGEPOD_ACCOUNT_ID" .Values.cloudflare.accountId
  "EDGEPOD_RESYNC_INTERVAL" .Values.cloudflare.resyncInterval
  "EDGEPOD_CLUSTER_NAME" .Values.clusterName
  "EDGEPOD_KUBE_API_SERVER" .Values.kubeApiServer
  "EDGEPOD_DRY_RUN" .Values.dryRun
  "EDGEPOD_MAX_DELETIONS" (int64 .Values.dns.maxDeletions)
  "EDGEPOD_MAX_DELETIONS_PERCENT" .Values.dns.maxDeletionsPercent
  "EDGEPOD_TUNNEL_PER_INGRESS" .Values.ingressClass.tunnelPerIngress
  "EDGEPOD_SHARE_HOSTS" (dig "shareHosts" true .Values.ingressClass)
  "EDGEPOD_GATEWAY_CLASS_ENABLED" .Values.gatewayClass.enabled
  "EDGEPOD_GATEWAY_CLASS_NAME" .Values.gatewayClass.name
  "EDGEPOD_GATEWAY_CLASS_PARAMETERS" (list $parameters.namespace $parameters.name | compact | join "/")
  "EDGEPOD_CLAIM_CLASSLESS_SERVICES" $services.claimClassless
  "EDGEPOD_SERVICE_DOMAIN" $services.domain
  "EDGEPOD_BALANCE_SERVICES" $services.loadBalancer
  "EDGEPOD_RESCUE_API_HOSTNAME" $rescue.apiHostname
  "EDGEPOD_RESCUE_SSH_HOSTNAME" $rescue.sshHostname
  "EDGEPOD_RESCUE_SSH_NODE" $rescue.sshNode
  "EDGEPOD_RESCUE_SSH_PORT" $rescue.sshPort
  "EDGEPOD_RESCUE_EMAILS" (join "," $rescue.allow.emails)
  "EDGEPOD_RESCUE_EMAIL_DOMAINS" (join "," $rescue.allow.emailDomains)
  "EDGEPOD_RESCUE_GROUPS" (join "," $rescue.allow.groups)
  "EDGEPOD_RESCUE_SERVICE_TOKENS" (join "," $rescue.allow.serviceTokens)
  "EDGEPOD_LAN" $lan.enabled
  "EDGEPOD_LAN_HTTP_PORT" $lan.httpPort
  "EDGEPOD_LAN_HTTPS_PORT" $lan.httpsPort
  "EDGEPOD_LAN_UDP_PORTS" $lan.udpPorts
  "EDGEPOD_LAN_DEFAULT_CERTIFICATE" ($lan.defaultCertificate | default "")
  "EDGEPOD_ACCESS_LOG" (.Values.log.access | default false)
  "EDGEPOD_MEASURED_HOSTNAMES" (dig "hostnames" 200 (.Values.metrics | default dict))
  "EDGEPOD_HEALTH_ADDRESS" (printf "%s:%v" .Values.healthHost .Values.ports.health)
  "EDGEPOD_CONTROL_ADDRESS" (printf "[::]:%v" .Values.ports.control)
  "EDGEPOD_HANDOFF" .Values.handoff.policy
  "EDGEPOD_STANDBY" .Values.handoff.standby
  "EDGEPOD_HANDOFF_SETTLE" (printf "%vs" .Values.handoff.settleSeconds)
  "EDGEPOD_CONTROLLER_REPLICAS" (toString .Values.handoff.controllerReplicas | replace "auto" "")
  "EDGEPOD_ORIGIN_PORTS" .Values.ports.origins
  "EDGEPOD_ORIGIN_SOCKETS" .Values.originSockets
  "EDGEPOD_DRAIN_TIMEOUT" (printf "%vs" .Values.drainTimeoutSeconds)
  "EDGEPOD_ENVOY_WORKERS" .Values.envoy.workers
  "EDGEPOD_BACKEND_SILENCE" (printf "%vs" (.Values.envoy.backendSilenceSeconds | default 7))
  "EDGEPOD_LOG_LEVEL" .Values.log.level
  "EDGEPOD_LOG_FORMAT" .Values.log.format
}}
{{- $consul := .Values.consul | default dict }}
{{- if $consul.address }}
{{- $allowed := list }}
{{- range $namespace, $names := $consul.allow }}
{{- range $names }}
{{- $allowed = append $allowed (printf "%s/%s" $namespace .) }}
{{- end }}
{{- end }}
{{- $settings = merge $settings (dict
  "EDGEPOD_CONSUL_ADDRESS" $consul.address
  "EDGEPOD_CONSUL_SERVICE" ($consul.service | default "")
  "EDGEPOD_CONSUL_SECRET" ($consul.secret | default "")
  "EDGEPOD_CONSUL_ALLOW" (join "," $allowed))
}}
{{- else if or $consul.secret $consul.allow }}
{{- fail "consul.secret and consul.allow have no effect without consul.address" }}
{{- end }}
{{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- $revision := list $image $settings | toJson | sha256sum | trunc 16 }}
{{- $isAuto := eq (toString .Values.replicas) "auto" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: edgepod
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "edgepod.labels" . | nindent 4 }}
  # The controller reads these here, so a change of them replaces no edge pod.
  annotations:
    cloudflare.unmango.dev/spare: {{ $isAuto | quote }}
    cloudflare.unmango.dev/no-standby: {{ not .Values.handoff.standby | quote }}
    cloudflare.unmango.dev/handoff-constraints: {{ pick .Values.handoff "nodeSelector" "affinity" "tolerations" | toJson | quote }}
spec:
  {{- /* With no standby the controller scales this Deployment, which must not count as drift. */}}
  {{- if .Values.handoff.standby }}
  replicas: {{ $isAuto | ternary 1 .Values.replicas }}
  {{- else if gt (int .Values.replicas) 1 }}
  {{- fail "replicas above 1 needs handoff.standby" }}
  {{- end }}
  # The new pod connects before the old one leaves, also on one node, where they share their ports.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "edgepod.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "edgepod.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
        cloudflare.unmango.dev/control: "true"
        # For a Service that is to lead to the spare too.
        cloudflare.unmango.dev/edge: "true"
        cloudflare.unmango.dev/revision: {{ $revision | quote }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: edgepod
      # No ports are declared: on the host network they would become host ports, which bind the scheduler.
      hostNetwork: true
      dnsPolicy: Default
      # A Service named edgepod would otherwise set EDGEPOD_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainTimeoutSeconds 10 }}
      {{- range $field := list "priorityClassName" "imagePullSecrets" "nodeSelector" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      tolerations:
        {{- include "edgepod.tolerations" . | nindent 8 }}
      affinity:
        {{- include "edgepod.affinity" (dict "affinity" .Values.affinity "isAuto" $isAuto "revision" $revision) | nindent 8 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "edgepod.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: edgepod
          image: {{ $image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run]
          env:
            - name: EDGEPOD_NAMESPACE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}
            - name: EDGEPOD_POD_NAME
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}
            - name: EDGEPOD_POD_IPS
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIPs}}
            - name: EDGEPOD_NODE_IP
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.hostIP}}
            {{- range $name, $value := $settings }}
            {{- if ne (toString $value) "" }}
            - {name: {{ $name }}, value: {{ $value | quote }}}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # The probes use a unix socket: they need no network, and can reach no other pod's process.
          # Each one starts a process, so they are rare. The first passes as soon as the pod is ready.
          startupProbe:
            exec: {command: [edgepod, probe, live]}
            periodSeconds: 2
            timeoutSeconds: 30
            failureThreshold: 30
          livenessProbe:
            exec: {command: [edgepod, probe, live]}
            periodSeconds: 60
            timeoutSeconds: 30
            failureThreshold: 2
          readinessProbe:
            exec: {command: [edgepod, probe, ready]}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 2
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: state, mountPath: /run/edgepod}
            - {name: token, mountPath: /etc/edgepod, readOnly: true}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        # Outlives the container, keeps tunnel tokens off the disk, and is gone after a reboot.
        - name: state
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        - name: token
          secret:
            secretName: {{ .Values.cloudflare.auth.apiTokenRef.name | quote }}
            optional: true
            items:
              - {key: {{ .Values.cloudflare.auth.apiTokenRef.key | quote }}, path: token}
              - {key: TUNNEL_TOKEN, path: tunnel-token}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
