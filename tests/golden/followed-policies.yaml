# RoutePolicies on Ingresses that a Service follows, where two of them have one hostname.
{kind: IngressClass, metadata: {name: nginx}, spec: {controller: k8s.io/ingress-nginx}}
---
kind: Service
metadata: {namespace: edgepod-system, name: nginx, annotations: {cloudflare.unmango.dev/ingress-class: nginx}}
spec: {ports: [{port: 80}]}
---
# The second Ingress's policy holds, though the first one's rule is tried first.
kind: Ingress
metadata: {namespace: apps, name: headers-1}
spec: {ingressClassName: nginx, rules: [{host: headers.example.com}]}
---
kind: Ingress
metadata: {namespace: apps, name: headers-2}
spec: {ingressClassName: nginx, rules: [{host: headers.example.com}]}
---
kind: RoutePolicy
metadata: {namespace: apps, name: headers}
spec: {targetRefs: [{kind: Ingress, name: headers-2}], responseHeaders: {set: {x-from: second}}, compression: true}
---
# Of two values for one field, one yields and says so.
kind: Ingress
metadata: {namespace: apps, name: rivals-1}
spec: {ingressClassName: nginx, rules: [{host: rivals.example.com}]}
---
kind: Ingress
metadata: {namespace: apps, name: rivals-2}
spec: {ingressClassName: nginx, rules: [{host: rivals.example.com}]}
---
kind: RoutePolicy
metadata: {namespace: apps, name: rival-a}
spec: {targetRefs: [{kind: Ingress, name: rivals-2}], maxBodySize: 1}
---
kind: RoutePolicy
metadata: {namespace: apps, name: rival-b}
spec: {targetRefs: [{kind: Ingress, name: rivals-1}], maxBodySize: 2}
---
# A guard keeps to its paths.
kind: Ingress
metadata: {namespace: apps, name: paths-1}
spec: {ingressClassName: nginx, rules: [{host: paths.example.com}]}
---
kind: Ingress
metadata: {namespace: apps, name: paths-2}
spec: {ingressClassName: nginx, rules: [{host: paths.example.com}]}
---
kind: RoutePolicy
metadata: {namespace: apps, name: paths}
spec: {targetRefs: [{kind: Ingress, name: paths-2}], paths: [/admin], addresses: {allow: [10.0.0.0/8]}}
---
# A sharer's headers are not set on the owner's responses.
kind: Ingress
metadata: {namespace: apps, name: shaped}
spec: {ingressClassName: nginx, rules: [{host: shaped.example.com}]}
---
kind: Ingress
metadata: {namespace: aaa, name: shaped, creationTimestamp: '2030-01-01T00:00:00Z'}
spec: {ingressClassName: nginx, rules: [{host: shaped.example.com}]}
---
kind: RoutePolicy
metadata: {namespace: aaa, name: shaped}
spec: {targetRefs: [{kind: Ingress, name: shaped}], responseHeaders: {set: {x-from: sharer}}}
---
# A sharer's guard closes its own paths, and the policies that it displaces say so.
kind: Ingress
metadata: {namespace: apps, name: closed}
spec: {ingressClassName: nginx, rules: [{host: closed.example.com}]}
---
kind: Ingress
metadata: {namespace: guest, name: closed}
spec: {ingressClassName: nginx, rules: [{host: closed.example.com}]}
---
kind: RoutePolicy
metadata: {namespace: guest, name: closed}
spec: {targetRefs: [{kind: Ingress, name: closed}], paths: [/blog], addresses: {allow: [10.0.0.0/8]}}
---
kind: RoutePolicy
metadata: {namespace: apps, name: displaced}
spec: {targetRefs: [{kind: Ingress, name: closed}], paths: [/blog/feed], compression: true}
---
kind: RoutePolicy
metadata: {namespace: apps, name: untouched}
spec: {targetRefs: [{kind: Ingress, name: closed}], paths: [/shop], compression: true}
---
# A sharer that waits for its login stays closed beside the owner's policy.
kind: Ingress
metadata: {namespace: apps, name: login}
spec: {ingressClassName: nginx, rules: [{host: login.example.com}]}
---
kind: Ingress
metadata: {namespace: guest, name: login, annotations: {cloudflare.unmango.dev/access: required}}
spec: {ingressClassName: nginx, rules: [{host: login.example.com}]}
---
kind: RoutePolicy
metadata: {namespace: apps, name: login}
spec: {targetRefs: [{kind: Ingress, name: login}], compression: true}
