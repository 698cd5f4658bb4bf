kind: Gateway
metadata: {namespace: apps, name: web}
spec: {gatewayClassName: cloudflare, listeners: [{name: http, port: 80, protocol: HTTP}]}
---
kind: HTTPRoute
metadata: {namespace: apps, name: nowhere, annotations: {cloudflare.unmango.dev/lan: only}}
spec: {parentRefs: [{name: web}], hostnames: [nowhere.example.com], rules: [{backendRefs: [{name: a, port: 80}]}]}
---
kind: Service
metadata:
  namespace: apps
  name: shell
  annotations: {cloudflare.unmango.dev/hostname: ssh.example.com, cloudflare.unmango.dev/lan: only}
spec: {ports: [{port: 22}]}
---
kind: CloudflareGatewayConfig
metadata: {namespace: edgepod-system, name: home}
spec: {lan: true, tunnelRef: {namespace: edgepod-system, name: default}}
---
kind: GatewayClass
metadata: {name: home}
spec:
  controllerName: cloudflare.unmango.dev/gateway-controller
  parametersRef: {group: cloudflare.unmango.dev, kind: CloudflareGatewayConfig, namespace: edgepod-system, name: home}
---
kind: Gateway
metadata: {namespace: apps, name: home}
spec: {gatewayClassName: home, listeners: [{name: http, port: 80, protocol: HTTP}]}
---
kind: HTTPRoute
metadata: {namespace: apps, name: photos, annotations: {cloudflare.unmango.dev/lan: only}}
spec: {parentRefs: [{name: home}], hostnames: [photos.example.com], rules: [{backendRefs: [{name: a, port: 80}]}]}
