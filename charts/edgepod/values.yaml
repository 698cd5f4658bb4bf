image:
  # The name that `make image` gives. A released chart names the published image.
  repository: localhost/edgepod
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

cloudflare:
  auth:
    # The Secret that holds the API token, or a tunnel token under the key TUNNEL_TOKEN, or both.
    # The chart never makes it, and the pod waits for it.
    apiTokenRef:
      name: cloudflare
      key: CLOUDFLARE_API_TOKEN
  # Needed only if the token sees several accounts.
  accountId: ""
  # By default, Cloudflare's own.
  apiUrl: ""
  # How often Cloudflare is read to find and repair drift.
  resyncInterval: 2m

# The owner id at Cloudflare. A rebuilt cluster with the same name takes its tunnels and records back.
clusterName: ""
# The API server's address, such as https://10.0.0.1:6443. The pod finds it by itself unless the port is unusual.
kubeApiServer: ""
# Change nothing at Cloudflare, and report what would change.
dryRun: false

# auto: one edge pod, and a spare on a second node where there is one. A number: that many, spread over the nodes.
replicas: auto

handoff:
  # Never: the edge pod serves for good. Auto: it hands off to normal Deployments once the pod network works.
  policy: Never
  # false removes the edge pod after a hand-off. It then comes back only if the controller can still ask for it.
  standby: true
  # How long the pod network must have worked. Each recent fall-back doubles it.
  settleSeconds: 15
  # auto: two where there are several nodes, or else one.
  controllerReplicas: auto
  # Where proxies and controllers run. By default, on any Linux node, those of the control plane too.
  # nodeSelector: {}
  # affinity: {}
  # tolerations: []

dns:
  # A pass that would delete more than both waits for approval.
  maxDeletions: 10
  maxDeletionsPercent: 30

ingressClass:
  enabled: true
  name: cloudflare
  # Also serve Ingresses that name no class. That puts every one of them on the internet.
  default: false
  # Give every Ingress a tunnel of its own.
  tunnelPerIngress: false
  # Let Ingresses of other namespaces add paths to a hostname that a namespace owns.
  shareHosts: true

gatewayClass:
  # The controller makes the class once the Gateway API's CRDs are there.
  enabled: true
  name: cloudflare
  # A CloudflareGatewayConfig: {name, namespace}. With none, Gateways use the default tunnel.
  parametersRef: {}

services:
  # Also be the load balancer of Services that name no loadBalancerClass. That puts them on the internet.
  # Leave it off where another runs, as on k3s unless it was started with --disable=servicelb.
  claimClassless: false
  # A Service with no hostname is published as <name>-<namespace>.<domain>.
  domain: ""
  # Give the hostnames of LoadBalancer Services a Cloudflare load balancer, which is a paid add-on.
  loadBalancer: false

# A way in that needs no CNI and is never handed off. Each hostname turns its part on.
rescue:
  # The Kubernetes API.
  apiHostname: ""
  # One node's SSH.
  sshHostname: ""
  # That node. By default, the one on which the edge pod ran when SSH was turned on.
  sshNode: ""
  sshPort: 22
  # Who may come in. With no entry, the hostnames stay closed until a CloudflareAccessPolicy names the tunnel.
  allow:
    emails: []
    emailDomains: []
    # Ids of Access groups, and of service tokens.
    groups: []
    serviceTokens: []

lan:
  # Also serve every hostname on the addresses of each node that has an edge pod, with no Cloudflare in front.
  enabled: false
  httpPort: 18080
  httpsPort: 18443
  # The node's ports that a Gateway's UDP listeners may have.
  udpPorts: 18000-18099
  # The name of a TLS Secret in edgepod's namespace, for each hostname that has none of its own.
  defaultCertificate: ""

consul:
  # The URL of an agent or a server. With one, edgepod joins that mesh.
  address: ""
  # The service that edgepod is there, by which intentions know it.
  service: edgepod
  # The name of a Secret in edgepod's namespace, with an ACL token as `token` and the CA of the URL as `ca.crt`.
  secret: ""
  # The Consul services that each namespace may dial, such as {shop: [web, api]}. All others are refused.
  allow: {}

metrics:
  # How many hostnames get metrics of their own. The rest share one label, and 0 turns these metrics off.
  hostnames: 200
  # For the Prometheus operator. It needs healthHost: 0.0.0.0, or "[::]" with IPv6.
  podMonitor: false
  alerts: false
  # A ConfigMap that Grafana's sidecar finds.
  dashboard: false
  # For all three, such as the `release` that kube-prometheus-stack selects by.
  labels: {}

# All on the node's own network.
ports:
  # /healthz, /readyz and /metrics.
  health: 17600
  # Where proxies get their configuration, over TLS. Opened, on every address, only once a hand-off is wanted.
  control: 17601
  # Where cloudflared finds Envoy: a loopback port for each tunnel, and one for each published TCP or TLS port.
  origins: 17610-17999
# 0.0.0.0 lets other machines read /metrics, and "[::]" does so over IPv6 too.
healthHost: 127.0.0.1
# Use unix sockets in place of ports.origins, where the node's other processes are not trusted.
originSockets: false
# How long requests in flight may take when the pod stops.
drainTimeoutSeconds: 30

envoy:
  workers: 2
  # Where a backend has several endpoints, a connection on which one takes no data for this long is closed.
  # Uploads have no such limit.
  backendSilenceSeconds: 7

log:
  level: info
  format: json
  # A JSON line for each request, on standard output.
  access: false

crds:
  # They stay when the release is uninstalled.
  enabled: true

namespace:
  # Makes the release's namespace, with the Pod Security label that the host network needs.
  # auto: under Helm 4, unless the namespace exists already. true on an existing one needs --take-ownership.
  manage: auto

rbac:
  # Other namespaces in which Cloudflareds and proxies may run, and certificates and tunnel secrets may be read.
  # "*" is all, and [] none.
  namespaces: ["*"]

resources:
  requests:
    cpu: 20m
    memory: 128Mi
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
# The edge pod also tolerates a cordon and, while it is critical, a node short of disk, memory or process ids.
tolerations:
  - {key: node.kubernetes.io/not-ready, operator: Exists}
  - {key: node.kubernetes.io/network-unavailable, operator: Exists}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
  - {key: node.cilium.io/agent-not-ready, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  - {key: node-role.kubernetes.io/master, operator: Exists}
  - {key: CriticalAddonsOnly, operator: Exists}
podAnnotations: {}
podLabels: {}
# TUNNEL_* variables pass through to cloudflared.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
