groups:
  - name: edgepod
    rules:
      - alert: EdgepodNotReady
        expr: edgepod_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.pod }} cannot serve. Run `edgepod doctor`."}
      - alert: EdgepodAbsent
        expr: absent(edgepod_ready)
        for: 10m
        labels: {severity: critical}
        annotations: {summary: No edgepod is scraped.}
      - alert: EdgepodTunnelDown
        expr: sum by (tunnel) (edgepod_cloudflared_connections) == 0
        for: 3m
        labels: {severity: critical}
        annotations: {summary: "Tunnel {{ $labels.tunnel }} has no connection, so visitors see error 1033."}
      - alert: EdgepodChildRestarting
        expr: increase(edgepod_child_restarts_total[15m]) > 3
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.child }} keeps dying in {{ $labels.pod }}."}
      - alert: EdgepodCloudflareFailing
        expr: sum(rate(edgepod_cloudflare_calls_total{result!="ok"}[10m])) / sum(rate(edgepod_cloudflare_calls_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Most calls to Cloudflare's API fail. Tunnels and DNS are not kept up.}
      - alert: EdgepodObjectsRefused
        expr: max(edgepod_faults) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Some objects have faults. Run `edgepod doctor`.}
      - alert: EdgepodServerErrors
        expr: sum(rate(edgepod_envoy_responses_total{class="5xx"}[5m])) / sum(rate(edgepod_envoy_responses_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over a tenth of the requests end in a server error.}
      - alert: EdgepodFallenBack
        expr: max(edgepod_handoff_phase{phase=~"FallingBack|FallenBack"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: The edge pod has taken the traffic back. Check the pod network.}
