# Each sum drops only the labels that tell a site's pods apart. So whichever label tells sites apart in a central
# Prometheus stays on the alert, and a sound site cannot hide one that is down.
groups:
  - name: edgepod
    rules:
      - alert: EdgepodNotReady
        expr: edgepod_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.pod }} cannot serve. Run `edgepod doctor`."}
      - alert: EdgepodAbsent
        expr: >-
          (max without (instance, pod, container, endpoint, job, namespace, node) (max_over_time(edgepod_ready[1d]))
          unless max without (instance, pod, container, endpoint, job, namespace, node) (edgepod_ready))
          or absent(max_over_time(edgepod_ready[1d]))
        for: 10m
        labels: {severity: critical}
        annotations: {summary: No edgepod of this site is scraped. Run `edgepod fleet`.}
      - alert: EdgepodTunnelDown
        expr: sum without (instance, pod, container, endpoint, job, namespace, node) (edgepod_cloudflared_connections) == 0
        for: 3m
        labels: {severity: critical}
        annotations: {summary: "Tunnel {{ $labels.tunnel }} has no connection, so visitors see error 1033."}
      - alert: EdgepodChildRestarting
        expr: increase(edgepod_child_restarts_total[15m]) > 3
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.child }} keeps dying in {{ $labels.pod }}."}
      - alert: EdgepodCloudflareFailing
        expr: >-
          sum without (instance, pod, container, endpoint, job, namespace, node, kind, result) (rate(edgepod_cloudflare_calls_total{result!="ok"}[10m]))
          / sum without (instance, pod, container, endpoint, job, namespace, node, kind, result) (rate(edgepod_cloudflare_calls_total[10m]))
          > 0.5
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Most calls to Cloudflare's API fail. Tunnels and DNS are not kept up.}
      - alert: EdgepodObjectsRefused
        expr: max without (instance, pod, container, endpoint, job, namespace, node) (edgepod_faults) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Some objects have faults. Run `edgepod doctor`.}
      - alert: EdgepodServerErrors
        expr: >-
          sum without (instance, pod, container, endpoint, job, namespace, node, class) (rate(edgepod_envoy_responses_total{class="5xx"}[5m]))
          / sum without (instance, pod, container, endpoint, job, namespace, node, class) (rate(edgepod_envoy_responses_total[5m]))
          > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over a tenth of the requests end in a server error.}
      - alert: EdgepodHostnameFailing
        expr: >-
          sum without (instance, pod, container, endpoint, job, namespace, node, class) (rate(edgepod_hostname_requests_total{class="5xx"}[5m]))
          / sum without (instance, pod, container, endpoint, job, namespace, node, class) (rate(edgepod_hostname_requests_total[5m]))
          > 0.5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Most requests for {{ $labels.hostname }} end in a server error. Run `edgepod doctor` for it."}
      # A certificate of 90 days, and a mesh's of three, should each have been renewed long before its last tenth.
      - alert: EdgepodCertificateEnding
        expr: >-
          min without (instance, pod, container, endpoint, job, namespace, node) (
          (edgepod_certificate_expiry_timestamp_seconds - time())
          / (edgepod_certificate_expiry_timestamp_seconds - edgepod_certificate_start_timestamp_seconds) < 0.1
          and edgepod_certificate_expiry_timestamp_seconds - time() < 14 * 86400)
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Certificate {{ $labels.certificate }} ends soon, and has not been renewed."}
      - alert: EdgepodFallenBack
        expr: max without (instance, pod, container, endpoint, job, namespace, node, phase) (edgepod_handoff_phase{phase=~"FallingBack|FallenBack"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: The edge pod has taken the traffic back. Check the pod network.}
