# An ingress.cloudflare.unmango.dev annotation gives an Ingress a tunnel of its own.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: own
  annotations:
    ingress.cloudflare.unmango.dev/name: own-tunnel
spec:
  ingressClassName: cloudflare
  rules:
    - host: own.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: web
                port:
                  number: 80
