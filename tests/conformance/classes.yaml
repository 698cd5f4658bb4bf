apiVersion: cloudflare.unmango.dev/v1alpha1
kind: CloudflareGatewayConfig
metadata: {namespace: edgepod-system, name: proxies}
spec:
  template:
    spec:
      configSource: cloudflare
      config: {warpRouting: {enable: true}}
  # The suite's Gateways all fit on one small node.
  envoy: {resources: {requests: {cpu: 10m}}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: proxies}
spec:
  controllerName: cloudflare.unmango.dev/gateway-controller
  parametersRef: {group: cloudflare.unmango.dev, kind: CloudflareGatewayConfig, namespace: edgepod-system, name: proxies}
---
apiVersion: cloudflare.unmango.dev/v1alpha1
kind: CloudflareGatewayConfig
metadata: {namespace: edgepod-system, name: tunnel}
spec:
  publishHttps: true
  template:
    spec: {configSource: cloudflare}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: tunnel}
spec:
  controllerName: cloudflare.unmango.dev/gateway-controller
  parametersRef: {group: cloudflare.unmango.dev, kind: CloudflareGatewayConfig, namespace: edgepod-system, name: tunnel}
