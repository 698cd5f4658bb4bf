apiVersion: cloudflare.unmango.dev/v1alpha1
kind: TunnelBinding
metadata:
  name: web
subjects:
  - name: web
    spec:
      fqdn: bound.example.com
  - name: nas
    spec:
      fqdn: nas.example.com
      target: http://192.168.1.20:5000
