kind: CloudflareGatewayConfig
metadata: {namespace: apps, name: all}
spec:
  publishHttps: true
  template: {spec: {dns: {zoneId: z}, config: {warpRouting: {enable: true}}}}
---
kind: GatewayClass
metadata: {name: all}
spec:
  controllerName: cloudflare.unmango.dev/gateway-controller
  parametersRef: {group: cloudflare.unmango.dev, kind: CloudflareGatewayConfig, namespace: apps, name: all}
---
kind: Gateway
metadata: {namespace: apps, name: web, annotations: {tcp.tunnel.cloudflare.unmango.dev/db: db.example.com}}
spec:
  gatewayClassName: all
  allowedListeners: {namespaces: {from: Same}}
  tls:
    backend: {clientCertificateRef: {name: tls}}
    frontend:
      default: {}
      perPort:
        - {port: 8443, tls: {validation: {caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}}}
  listeners:
    - {name: http, port: 80, protocol: HTTP}
    - {name: https, port: 443, protocol: HTTPS, hostname: "*.example.com", tls: {certificateRefs: [{name: tls}]}}
    - {name: staff, port: 8443, protocol: HTTPS, hostname: staff.example.net, tls: {certificateRefs: [{name: tls}]}}
    - {name: through, port: 443, protocol: TLS, hostname: "*.example.org", tls: {mode: Passthrough}}
    - {name: db, port: 5432, protocol: TCP}
    - {name: dns, port: 53, protocol: UDP}
---
kind: ListenerSet
metadata: {namespace: apps, name: more}
spec:
  parentRef: {name: web}
  listeners:
    - {name: end, port: 443, protocol: TLS, hostname: end.example.net, tls: {certificateRefs: [{name: tls}]}}
    - {name: clash, port: 80, protocol: TCP}
---
kind: HTTPRoute
metadata: {namespace: apps, name: site}
spec:
  parentRefs: [{name: web}]
  hostnames: [app.example.com, www.example.org, staff.example.net]
  rules:
    - retry: {attempts: 2, codes: [503], backoff: 100ms}
      timeouts: {request: 1500ms}
      filters:
        - {type: CORS, cors: {allowOrigins: ["https://*.example.com"], allowMethods: ["*"]}}
        - {type: RequestMirror, requestMirror: {percent: 10, backendRef: {name: b, port: 80}}}
        - {type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: a, value: "\"é\", {1}\\"}]}}
      backendRefs:
        - {name: a, port: 80, filters: [{type: URLRewrite, urlRewrite: {hostname: inner.test}}]}
        - {name: b, port: 80}
---
kind: GRPCRoute
metadata: {namespace: apps, name: calls}
spec:
  parentRefs: [{name: web, sectionName: https}]
  hostnames: [calls.example.com]
  rules:
    - {matches: [{method: {method: Get}}], backendRefs: [{name: b, port: 80}]}
---
kind: TLSRoute
metadata: {namespace: apps, name: tls}
spec:
  parentRefs: [{name: web}, {kind: ListenerSet, name: more}]
  hostnames: ["*.example.org", end.example.net]
  rules: [{backendRefs: [{name: b, port: 80}]}]
---
kind: TCPRoute
metadata: {namespace: apps, name: db}
spec:
  parentRefs: [{name: web}]
  rules: [{backendRefs: [{name: a, port: 80, weight: 3}, {name: missing, port: 80}]}]
---
{kind: Service, metadata: {namespace: apps, name: dns}, spec: {ports: [{port: 53, protocol: UDP}]}}
---
kind: UDPRoute
metadata: {namespace: apps, name: dns}
spec:
  parentRefs: [{name: web}]
  rules: [{backendRefs: [{name: dns, port: 53}, {name: a, port: 80}]}]
---
kind: BackendTLSPolicy
metadata: {namespace: apps, name: b}
spec:
  targetRefs: [{group: "", kind: Service, name: b}]
  validation:
    hostname: b.test
    caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]
    subjectAltNames: [{type: URI, uri: "spiffe://test/b"}]
