# shellcheck shell=bash
# A Cloudflared's own pods.
source tests/e2e/helpers.sh

edge_ca default
tunnel() {
  kubectl apply -f - >/dev/null <<YAML
apiVersion: cloudflare.unmango.dev/v1alpha1
kind: CloudflareTunnel
metadata: {name: own}
spec:
  dns: {zoneId: "$(zone)"}
  config:
    ingress:
      - {hostname: steady.example.com, service: "http://$ip:8080", originRequest: {connectTimeout: 5}}
      - {hostname: changing.example.com, service: "http_status:$1"}
  cloudflared:
    template:
      spec:
        kind: $2
        template:
          spec:
            terminationGracePeriodSeconds: 3
            volumes: [{name: lab, configMap: {name: edge-ca}}]
            containers: [{name: cloudflared, image: "$image", env: $lab_env, volumeMounts: [{name: lab, mountPath: /lab}]}]
YAML
}
one_pod() { [ "$(kubectl get pods -o name | wc -l)" = 1 ] && kubectl wait --for=condition=Ready cloudflared/own --timeout=1s && answers changing.example.com "$1"; }
kubectl label namespace default pod-security.kubernetes.io/enforce=restricted >/dev/null
tunnel 418 DaemonSet
expect "a Cloudflared's restricted pod serves hand-written rules" serves steady.example.com
expect "its tunnel shows one connector" is 1 '{.status.instances}' cloudflaretunnel/own
start_load steady.example.com
tunnel 410 DaemonSet
expect "changed rules replace the pod" one_pod 410
tunnel 411 Deployment
expect "a changed kind replaces the workload" one_pod 411
lossless "both replacements"
check "deleting the tunnel completes" kubectl delete cloudflaretunnel own --timeout=90s
check "and takes its records with it" test "$(records | grep -o '"name":"[^"]*"')" = '"name":"app.example.com"'
