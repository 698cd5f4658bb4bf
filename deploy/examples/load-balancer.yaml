# The same in the clusters named home and cloud. Each also publishes the hostname, as in ingress.yaml.
apiVersion: cloudflare.unmango.dev/v1alpha1
kind: CloudflareLoadBalancer
metadata:
  name: app
spec:
  hostname: app.example.com
  monitor: {path: /healthz}
  steering:
    order: [home, cloud]
    regions:
      ENAM: [cloud, home]
  sessionAffinity: Cookie
