# Made by `make generate`. Do not edit.
---
apiVersion: v1
kind: Namespace
metadata:
  name: edgepod-system
  labels:
    # Only this level admits the host network.
    pod-security.kubernetes.io/enforce: privileged
    # k3s must not delete the namespace when it leaves a file in the manifests folder.
    objectset.rio.cattle.io/prune: "false"
  # Nor may Helm, Flux or Argo CD. It holds the API token, and the objects that stand for tunnels and DNS records.
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: edgepod
  namespace: edgepod-system
  labels:
    app.kubernetes.io/name: edgepod
    app.kubernetes.io/version: "0.2.0"
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: cloudflareds.cloudflare.unmango.dev
spec:
  group: cloudflare.unmango.dev
  names:
    categories:
    - cloudflare
    kind: Cloudflared
    plural: cloudflareds
    singular: cloudflared
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .status.kind
      name: Kind
      type: string
    - jsonPath: .status.tunnelId
      name: Tunnel
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: cloudflared in pods of its own.
        properties:
          spec:
            default: {}
            description: cloudflared in pods of its own.
            properties:
              config:
                description: The tunnel to run. With none, cloudflared runs its hello-world.
                nullable: true
                properties:
                  accountId:
                    description: The account of `tunnelId`. By default it is found from the token.
                    maxLength: 32
                    nullable: true
                    type: string
                  tunnelId:
                    description: A tunnel that no CloudflareTunnel describes. Its token is read from Cloudflare.
                    maxLength: 36
                    nullable: true
                    pattern: ^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$
                    type: string
                  tunnelRef:
                    description: A CloudflareTunnel in this namespace.
                    nullable: true
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                  valueFrom:
                    description: A whole cloudflared configuration file.
                    maxProperties: 1
                    minProperties: 1
                    nullable: true
                    properties:
                      configMapKeyRef:
                        nullable: true
                        properties:
                          key:
                            type: string
                          name:
                            type: string
                          optional:
                            description: Accepted for compatibility. A missing value is always reported.
                            nullable: true
                            type: boolean
                        required:
                        - key
                        - name
                        type: object
                      secretKeyRef:
                        nullable: true
                        properties:
                          key:
                            type: string
                          name:
                            type: string
                          optional:
                            description: Accepted for compatibility. A missing value is always reported.
                            nullable: true
                            type: boolean
                        required:
                        - key
                        - name
                        type: object
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set tunnelRef or tunnelId, not both
                  rule: "!(has(self.tunnelRef) && has(self.tunnelId))"
              kind:
                description: "`DaemonSet` (the default) or `Deployment`."
                enum:
                - DaemonSet
                - Deployment
                - null
                nullable: true
                type: string
              replicas:
                description: For a Deployment.
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
              template:
                description: A pod template. Its container named `cloudflared` is laid over edgepod's.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              version:
                description: The tag of Cloudflare's image. By default, the one that edgepod is tested with.
                nullable: true
                type: string
            type: object
          status:
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When the status last changed.
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      type: string
                    status:
                      default: ""
                      type: string
                    type:
                      default: ""
                      type: string
                  type: object
                type: array
              kind:
                nullable: true
                type: string
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              readyPods:
                format: int32
                nullable: true
                type: integer
              tunnelId:
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Cloudflared
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: cloudflaregatewayconfigs.cloudflare.unmango.dev
spec:
  group: cloudflare.unmango.dev
  names:
    categories:
    - cloudflare
    kind: CloudflareGatewayConfig
    plural: cloudflaregatewayconfigs
    singular: cloudflaregatewayconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The parameters of a GatewayClass.
        properties:
          spec:
            description: Which tunnel the Gateways of a class use.
            properties:
              dedicated:
                description: >-
                  Gives these Gateways' tunnels proxy Deployments, even while the others stay in
                  the edge pod.
                nullable: true
                type: boolean
              envoy:
                description: Shapes the proxy pods, once there are any.
                nullable: true
                properties:
                  image:
                    nullable: true
                    type: string
                  replicas:
                    format: int32
                    nullable: true
                    type: integer
                  resources:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  serviceType:
                    nullable: true
                    type: string
                type: object
              lan:
                description: >-
                  Gives each Gateway a Service for clients on the LAN, with every listener on its
                  own port. It implies proxies.
                nullable: true
                type: boolean
              publishHttps:
                description: Admits HTTPS listeners, and sends the public traffic of their hostnames to them.
                nullable: true
                type: boolean
              template:
                description: Each Gateway gets a CloudflareTunnel like this, in its namespace.
                nullable: true
                properties:
                  metadata:
                    default: {}
                    description: Metadata for an object that is made from a template.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                      name:
                        nullable: true
                        type: string
                    type: object
                  spec:
                    description: A tunnel at Cloudflare, with its rules, private network routes and DNS records.
                    properties:
                      accountId:
                        description: The account. By default it is found from the token.
                        maxLength: 32
                        nullable: true
                        type: string
                      cloudflared:
                        description: The Cloudflared that runs this tunnel.
                        nullable: true
                        properties:
                          selector:
                            description: Cloudflareds with these labels, and no tunnel of their own, run this tunnel.
                            nullable: true
                            properties:
                              matchExpressions:
                                description: >-
                                  matchExpressions is a list of label selector requirements. The requirements are
                                  ANDed.
                                items:
                                  description: >-
                                    A label selector requirement is a selector that contains values, a key, and an
                                    operator that relates the key and values.
                                  properties:
                                    key:
                                      description: key is the label key that the selector applies to.
                                      type: string
                                    operator:
                                      description: >-
                                        operator represents a key's relationship to a set of values. Valid operators
                                        are In, NotIn, Exists and DoesNotExist.
                                      type: string
                                    values:
                                      description: >-
                                        values is an array of string values. If the operator is In or NotIn, the values
                                        array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                        array must be empty. This array is replaced during a strategic merge patch.
                                      items:
                                        type: string
                                      type: array
                                  required:
                                  - key
                                  - operator
                                  type: object
                                type: array
                              matchLabels:
                                additionalProperties:
                                  type: string
                                description: >-
                                  matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                  matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                  "key", the operator is "In", and the values array contains only "value". The
                                  requirements are ANDed.
                                type: object
                            type: object
                          template:
                            description: The Cloudflared to make when the selector finds none.
                            nullable: true
                            properties:
                              metadata:
                                default: {}
                                description: Metadata for an object that is made from a template.
                                properties:
                                  annotations:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  labels:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  name:
                                    nullable: true
                                    type: string
                                type: object
                              spec:
                                default: {}
                                description: cloudflared in pods of its own.
                                properties:
                                  config:
                                    description: The tunnel to run. With none, cloudflared runs its hello-world.
                                    nullable: true
                                    properties:
                                      accountId:
                                        description: The account of `tunnelId`. By default it is found from the token.
                                        maxLength: 32
                                        nullable: true
                                        type: string
                                      tunnelId:
                                        description: A tunnel that no CloudflareTunnel describes. Its token is read from Cloudflare.
                                        maxLength: 36
                                        nullable: true
                                        pattern: ^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$
                                        type: string
                                      tunnelRef:
                                        description: A CloudflareTunnel in this namespace.
                                        nullable: true
                                        properties:
                                          name:
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      valueFrom:
                                        description: A whole cloudflared configuration file.
                                        maxProperties: 1
                                        minProperties: 1
                                        nullable: true
                                        properties:
                                          configMapKeyRef:
                                            nullable: true
                                            properties:
                                              key:
                                                type: string
                                              name:
                                                type: string
                                              optional:
                                                description: Accepted for compatibility. A missing value is always reported.
                                                nullable: true
                                                type: boolean
                                            required:
                                            - key
                                            - name
                                            type: object
                                          secretKeyRef:
                                            nullable: true
                                            properties:
                                              key:
                                                type: string
                                              name:
                                                type: string
                                              optional:
                                                description: Accepted for compatibility. A missing value is always reported.
                                                nullable: true
                                                type: boolean
                                            required:
                                            - key
                                            - name
                                            type: object
                                        type: object
                                    type: object
                                    x-kubernetes-validations:
                                    - message: set tunnelRef or tunnelId, not both
                                      rule: "!(has(self.tunnelRef) && has(self.tunnelId))"
                                  kind:
                                    description: "`DaemonSet` (the default) or `Deployment`."
                                    enum:
                                    - DaemonSet
                                    - Deployment
                                    - null
                                    nullable: true
                                    type: string
                                  replicas:
                                    description: For a Deployment.
                                    format: int32
                                    minimum: 0.0
                                    nullable: true
                                    type: integer
                                  template:
                                    description: A pod template. Its container named `cloudflared` is laid over edgepod's.
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  version:
                                    description: The tag of Cloudflare's image. By default, the one that edgepod is tested with.
                                    nullable: true
                                    type: string
                                type: object
                            type: object
                        type: object
                      config:
                        description: Hand-written rules. They come before generated ones.
                        nullable: true
                        properties:
                          ingress:
                            description: >-
                              The first rule that matches wins. A final 404 is added unless the last rule
                              matches everything.
                            items:
                              properties:
                                dns:
                                  description: Overrides the tunnel's `dns`, field by field.
                                  nullable: true
                                  properties:
                                    discoverZones:
                                      description: "Without `zoneId`: finds each hostname's zone among those that the token sees."
                                      nullable: true
                                      type: boolean
                                    proxied:
                                      description: True by default. A tunnel is reached only through a proxied record.
                                      nullable: true
                                      type: boolean
                                    ttl:
                                      format: int32
                                      nullable: true
                                      type: integer
                                    zoneId:
                                      description: The zone of the records.
                                      maxLength: 32
                                      nullable: true
                                      type: string
                                  type: object
                                hostname:
                                  nullable: true
                                  type: string
                                originRequest:
                                  description: How cloudflared dials a service. Times are in seconds.
                                  nullable: true
                                  properties:
                                    access:
                                      nullable: true
                                      properties:
                                        audTag:
                                          default: []
                                          items:
                                            type: string
                                          type: array
                                        required:
                                          default: false
                                          type: boolean
                                        teamName:
                                          default: ""
                                          type: string
                                      type: object
                                    caPool:
                                      nullable: true
                                      type: string
                                    connectTimeout:
                                      format: int32
                                      minimum: 0.0
                                      nullable: true
                                      type: integer
                                    diableChunkedEncoding:
                                      description: An older spelling of `disableChunkedEncoding`.
                                      nullable: true
                                      type: boolean
                                    disableChunkedEncoding:
                                      nullable: true
                                      type: boolean
                                    http2Origin:
                                      nullable: true
                                      type: boolean
                                    httpHostHeader:
                                      nullable: true
                                      type: string
                                    keepAliveConnections:
                                      format: int32
                                      minimum: 0.0
                                      nullable: true
                                      type: integer
                                    keepAliveTimeout:
                                      format: int32
                                      minimum: 0.0
                                      nullable: true
                                      type: integer
                                    matchSNItoHost:
                                      nullable: true
                                      type: boolean
                                    noHappyEyeballs:
                                      nullable: true
                                      type: boolean
                                    noTlsVerify:
                                      nullable: true
                                      type: boolean
                                    originServerName:
                                      nullable: true
                                      type: string
                                    proxyType:
                                      nullable: true
                                      pattern: ^(socks)?$
                                      type: string
                                    tcpKeepAlive:
                                      format: int32
                                      minimum: 0.0
                                      nullable: true
                                      type: integer
                                    tlsTimeout:
                                      format: int32
                                      minimum: 0.0
                                      nullable: true
                                      type: integer
                                  type: object
                                path:
                                  description: An unanchored regular expression.
                                  nullable: true
                                  type: string
                                service:
                                  description: >-
                                    A URL without a path, `unix:PATH`, `http_status:CODE`, `hello_world` or
                                    `bastion`.
                                  type: string
                              required:
                              - service
                              type: object
                            type: array
                          originRequest:
                            description: Defaults for every rule.
                            nullable: true
                            properties:
                              access:
                                nullable: true
                                properties:
                                  audTag:
                                    default: []
                                    items:
                                      type: string
                                    type: array
                                  required:
                                    default: false
                                    type: boolean
                                  teamName:
                                    default: ""
                                    type: string
                                type: object
                              caPool:
                                nullable: true
                                type: string
                              connectTimeout:
                                format: int32
                                minimum: 0.0
                                nullable: true
                                type: integer
                              diableChunkedEncoding:
                                description: An older spelling of `disableChunkedEncoding`.
                                nullable: true
                                type: boolean
                              disableChunkedEncoding:
                                nullable: true
                                type: boolean
                              http2Origin:
                                nullable: true
                                type: boolean
                              httpHostHeader:
                                nullable: true
                                type: string
                              keepAliveConnections:
                                format: int32
                                minimum: 0.0
                                nullable: true
                                type: integer
                              keepAliveTimeout:
                                format: int32
                                minimum: 0.0
                                nullable: true
                                type: integer
                              matchSNItoHost:
                                nullable: true
                                type: boolean
                              noHappyEyeballs:
                                nullable: true
                                type: boolean
                              noTlsVerify:
                                nullable: true
                                type: boolean
                              originServerName:
                                nullable: true
                                type: string
                              proxyType:
                                nullable: true
                                pattern: ^(socks)?$
                                type: string
                              tcpKeepAlive:
                                format: int32
                                minimum: 0.0
                                nullable: true
                                type: integer
                              tlsTimeout:
                                format: int32
                                minimum: 0.0
                                nullable: true
                                type: integer
                            type: object
                          warpRouting:
                            description: >-
                              Gives each Gateway of this tunnel a Service, and routes its address privately
                              to WARP clients.
                            nullable: true
                            properties:
                              enable:
                                nullable: true
                                type: boolean
                            type: object
                        type: object
                      configSource:
                        description: "Where connectors read the rules: `local` (the default), a file, or `cloudflare`."
                        enum:
                        - local
                        - cloudflare
                        - null
                        nullable: true
                        type: string
                      deletionPolicy:
                        description: "`Retain` leaves the tunnel, its routes and its DNS records at Cloudflare when this object is deleted."
                        enum:
                        - Delete
                        - Retain
                        - null
                        nullable: true
                        type: string
                      dns:
                        description: Gives each hostname of the tunnel a DnsRecord.
                        nullable: true
                        properties:
                          discoverZones:
                            description: "Without `zoneId`: finds each hostname's zone among those that the token sees."
                            nullable: true
                            type: boolean
                          proxied:
                            description: True by default. A tunnel is reached only through a proxied record.
                            nullable: true
                            type: boolean
                          ttl:
                            format: int32
                            nullable: true
                            type: integer
                          zoneId:
                            description: The zone of the records.
                            maxLength: 32
                            nullable: true
                            type: string
                        type: object
                      name:
                        description: The name at Cloudflare. By default, this object's.
                        maxLength: 253
                        nullable: true
                        type: string
                      routes:
                        description: Private network routes.
                        items:
                          properties:
                            comment:
                              nullable: true
                              type: string
                            network:
                              description: An address range such as `10.0.0.0/24`.
                              type: string
                            virtualNetworkId:
                              description: By default, the account's default virtual network.
                              nullable: true
                              type: string
                          required:
                          - network
                          type: object
                        type: array
                      tunnelId:
                        description: >-
                          Adopts the tunnel with this id instead of making one. An adopted tunnel is
                          never deleted.
                        maxLength: 36
                        nullable: true
                        pattern: ^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$
                        type: string
                      tunnelSecret:
                        description: "The tunnel's secret: base64 of 32 bytes or more. By default, a random one."
                        maxProperties: 1
                        minProperties: 1
                        nullable: true
                        properties:
                          value:
                            nullable: true
                            type: string
                          valueFrom:
                            description: One key of a Secret or of a ConfigMap in the same namespace.
                            maxProperties: 1
                            minProperties: 1
                            nullable: true
                            properties:
                              configMapKeyRef:
                                nullable: true
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    description: Accepted for compatibility. A missing value is always reported.
                                    nullable: true
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                nullable: true
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    description: Accepted for compatibility. A missing value is always reported.
                                    nullable: true
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                            type: object
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: "tunnelId cannot be added, changed or removed: make a new CloudflareTunnel"
                      rule: >-
                        has(self.tunnelId) == has(oldSelf.tunnelId) && (!has(self.tunnelId) ||
                        self.tunnelId == oldSelf.tunnelId)
                required:
                - spec
                type: object
              tunnelRef:
                description: All Gateways share this CloudflareTunnel.
                nullable: true
                properties:
                  name:
                    type: string
                  namespace:
                    type: string
                required:
                - name
                - namespace
                type: object
            type: object
            x-kubernetes-validations:
            - message: set exactly one of tunnelRef and template
              rule: has(self.tunnelRef) != has(self.template)
          status:
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When the status last changed.
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      type: string
                    status:
                      default: ""
                      type: string
                    type:
                      default: ""
                      type: string
                  type: object
                type: array
              observedGeneration:
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: CloudflareGatewayConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: cloudflaretunnels.cloudflare.unmango.dev
spec:
  group: cloudflare.unmango.dev
  names:
    categories:
    - cloudflare
    kind: CloudflareTunnel
    plural: cloudflaretunnels
    shortNames:
    - cft
    singular: cloudflaretunnel
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .status.id
      name: Id
      type: string
    - jsonPath: .status.connections
      name: Connections
      type: integer
    - jsonPath: .status.dnsRecordsReady
      name: Records
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A tunnel at Cloudflare.
        properties:
          spec:
            default: {}
            description: A tunnel at Cloudflare, with its rules, private network routes and DNS records.
            properties:
              accountId:
                description: The account. By default it is found from the token.
                maxLength: 32
                nullable: true
                type: string
              cloudflared:
                description: The Cloudflared that runs this tunnel.
                nullable: true
                properties:
                  selector:
                    description: Cloudflareds with these labels, and no tunnel of their own, run this tunnel.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: >-
                          matchExpressions is a list of label selector requirements. The requirements are
                          ANDed.
                        items:
                          description: >-
                            A label selector requirement is a selector that contains values, a key, and an
                            operator that relates the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector applies to.
                              type: string
                            operator:
                              description: >-
                                operator represents a key's relationship to a set of values. Valid operators
                                are In, NotIn, Exists and DoesNotExist.
                              type: string
                            values:
                              description: >-
                                values is an array of string values. If the operator is In or NotIn, the values
                                array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                array must be empty. This array is replaced during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: >-
                          matchLabels is a map of {key,value} pairs. A single {key,value} in the
                          matchLabels map is equivalent to an element of matchExpressions, whose key field is
                          "key", the operator is "In", and the values array contains only "value". The
                          requirements are ANDed.
                        type: object
                    type: object
                  template:
                    description: The Cloudflared to make when the selector finds none.
                    nullable: true
                    properties:
                      metadata:
                        default: {}
                        description: Metadata for an object that is made from a template.
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            type: object
                          labels:
                            additionalProperties:
                              type: string
                            type: object
                          name:
                            nullable: true
                            type: string
                        type: object
                      spec:
                        default: {}
                        description: cloudflared in pods of its own.
                        properties:
                          config:
                            description: The tunnel to run. With none, cloudflared runs its hello-world.
                            nullable: true
                            properties:
                              accountId:
                                description: The account of `tunnelId`. By default it is found from the token.
                                maxLength: 32
                                nullable: true
                                type: string
                              tunnelId:
                                description: A tunnel that no CloudflareTunnel describes. Its token is read from Cloudflare.
                                maxLength: 36
                                nullable: true
                                pattern: ^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$
                                type: string
                              tunnelRef:
                                description: A CloudflareTunnel in this namespace.
                                nullable: true
                                properties:
                                  name:
                                    type: string
                                required:
                                - name
                                type: object
                              valueFrom:
                                description: A whole cloudflared configuration file.
                                maxProperties: 1
                                minProperties: 1
                                nullable: true
                                properties:
                                  configMapKeyRef:
                                    nullable: true
                                    properties:
                                      key:
                                        type: string
                                      name:
                                        type: string
                                      optional:
                                        description: Accepted for compatibility. A missing value is always reported.
                                        nullable: true
                                        type: boolean
                                    required:
                                    - key
                                    - name
                                    type: object
                                  secretKeyRef:
                                    nullable: true
                                    properties:
                                      key:
                                        type: string
                                      name:
                                        type: string
                                      optional:
                                        description: Accepted for compatibility. A missing value is always reported.
                                        nullable: true
                                        type: boolean
                                    required:
                                    - key
                                    - name
                                    type: object
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set tunnelRef or tunnelId, not both
                              rule: "!(has(self.tunnelRef) && has(self.tunnelId))"
                          kind:
                            description: "`DaemonSet` (the default) or `Deployment`."
                            enum:
                            - DaemonSet
                            - Deployment
                            - null
                            nullable: true
                            type: string
                          replicas:
                            description: For a Deployment.
                            format: int32
                            minimum: 0.0
                            nullable: true
                            type: integer
                          template:
                            description: A pod template. Its container named `cloudflared` is laid over edgepod's.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          version:
                            description: The tag of Cloudflare's image. By default, the one that edgepod is tested with.
                            nullable: true
                            type: string
                        type: object
                    type: object
                type: object
              config:
                description: Hand-written rules. They come before generated ones.
                nullable: true
                properties:
                  ingress:
                    description: >-
                      The first rule that matches wins. A final 404 is added unless the last rule
                      matches everything.
                    items:
                      properties:
                        dns:
                          description: Overrides the tunnel's `dns`, field by field.
                          nullable: true
                          properties:
                            discoverZones:
                              description: "Without `zoneId`: finds each hostname's zone among those that the token sees."
                              nullable: true
                              type: boolean
                            proxied:
                              description: True by default. A tunnel is reached only through a proxied record.
                              nullable: true
                              type: boolean
                            ttl:
                              format: int32
                              nullable: true
                              type: integer
                            zoneId:
                              description: The zone of the records.
                              maxLength: 32
                              nullable: true
                              type: string
                          type: object
                        hostname:
                          nullable: true
                          type: string
                        originRequest:
                          description: How cloudflared dials a service. Times are in seconds.
                          nullable: true
                          properties:
                            access:
                              nullable: true
                              properties:
                                audTag:
                                  default: []
                                  items:
                                    type: string
                                  type: array
                                required:
                                  default: false
                                  type: boolean
                                teamName:
                                  default: ""
                                  type: string
                              type: object
                            caPool:
                              nullable: true
                              type: string
                            connectTimeout:
                              format: int32
                              minimum: 0.0
                              nullable: true
                              type: integer
                            diableChunkedEncoding:
                              description: An older spelling of `disableChunkedEncoding`.
                              nullable: true
                              type: boolean
                            disableChunkedEncoding:
                              nullable: true
                              type: boolean
                            http2Origin:
                              nullable: true
                              type: boolean
                            httpHostHeader:
                              nullable: true
                              type: string
                            keepAliveConnections:
                              format: int32
                              minimum: 0.0
                              nullable: true
                              type: integer
                            keepAliveTimeout:
                              format: int32
                              minimum: 0.0
                              nullable: true
                              type: integer
                            matchSNItoHost:
                              nullable: true
                              type: boolean
                            noHappyEyeballs:
                              nullable: true
                              type: boolean
                            noTlsVerify:
                              nullable: true
                              type: boolean
                            originServerName:
                              nullable: true
                              type: string
                            proxyType:
                              nullable: true
                              pattern: ^(socks)?$
                              type: string
                            tcpKeepAlive:
                              format: int32
                              minimum: 0.0
                              nullable: true
                              type: integer
                            tlsTimeout:
                              format: int32
                              minimum: 0.0
                              nullable: true
                              type: integer
                          type: object
                        path:
                          description: An unanchored regular expression.
                          nullable: true
                          type: string
                        service:
                          description: >-
                            A URL without a path, `unix:PATH`, `http_status:CODE`, `hello_world` or
                            `bastion`.
                          type: string
                      required:
                      - service
                      type: object
                    type: array
                  originRequest:
                    description: Defaults for every rule.
                    nullable: true
                    properties:
                      access:
                        nullable: true
                        properties:
                          audTag:
                            default: []
                            items:
                              type: string
                            type: array
                          required:
                            default: false
                            type: boolean
                          teamName:
                            default: ""
                            type: string
                        type: object
                      caPool:
                        nullable: true
                        type: string
                      connectTimeout:
                        format: int32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      diableChunkedEncoding:
                        description: An older spelling of `disableChunkedEncoding`.
                        nullable: true
                        type: boolean
                      disableChunkedEncoding:
                        nullable: true
                        type: boolean
                      http2Origin:
                        nullable: true
                        type: boolean
                      httpHostHeader:
                        nullable: true
                        type: string
                      keepAliveConnections:
                        format: int32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      keepAliveTimeout:
                        format: int32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      matchSNItoHost:
                        nullable: true
                        type: boolean
                      noHappyEyeballs:
                        nullable: true
                        type: boolean
                      noTlsVerify:
                        nullable: true
                        type: boolean
                      originServerName:
                        nullable: true
                        type: string
                      proxyType:
                        nullable: true
                        pattern: ^(socks)?$
                        type: string
                      tcpKeepAlive:
                        format: int32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      tlsTimeout:
                        format: int32
                        minimum: 0.0
                        nullable: true
                        type: integer
                    type: object
                  warpRouting:
                    description: >-
                      Gives each Gateway of this tunnel a Service, and routes its address privately
                      to WARP clients.
                    nullable: true
                    properties:
                      enable:
                        nullable: true
                        type: boolean
                    type: object
                type: object
              configSource:
                description: "Where connectors read the rules: `local` (the default), a file, or `cloudflare`."
                enum:
                - local
                - cloudflare
                - null
                nullable: true
                type: string
              deletionPolicy:
                description: "`Retain` leaves the tunnel, its routes and its DNS records at Cloudflare when this object is deleted."
                enum:
                - Delete
                - Retain
                - null
                nullable: true
                type: string
              dns:
                description: Gives each hostname of the tunnel a DnsRecord.
                nullable: true
                properties:
                  discoverZones:
                    description: "Without `zoneId`: finds each hostname's zone among those that the token sees."
                    nullable: true
                    type: boolean
                  proxied:
                    description: True by default. A tunnel is reached only through a proxied record.
                    nullable: true
                    type: boolean
                  ttl:
                    format: int32
                    nullable: true
                    type: integer
                  zoneId:
                    description: The zone of the records.
                    maxLength: 32
                    nullable: true
                    type: string
                type: object
              name:
                description: The name at Cloudflare. By default, this object's.
                maxLength: 253
                nullable: true
                type: string
              routes:
                description: Private network routes.
                items:
                  properties:
                    comment:
                      nullable: true
                      type: string
                    network:
                      description: An address range such as `10.0.0.0/24`.
                      type: string
                    virtualNetworkId:
                      description: By default, the account's default virtual network.
                      nullable: true
                      type: string
                  required:
                  - network
                  type: object
                type: array
              tunnelId:
                description: >-
                  Adopts the tunnel with this id instead of making one. An adopted tunnel is
                  never deleted.
                maxLength: 36
                nullable: true
                pattern: ^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$
                type: string
              tunnelSecret:
                description: "The tunnel's secret: base64 of 32 bytes or more. By default, a random one."
                maxProperties: 1
                minProperties: 1
                nullable: true
                properties:
                  value:
                    nullable: true
                    type: string
                  valueFrom:
                    description: One key of a Secret or of a ConfigMap in the same namespace.
                    maxProperties: 1
                    minProperties: 1
                    nullable: true
                    properties:
                      configMapKeyRef:
                        nullable: true
                        properties:
                          key:
                            type: string
                          name:
                            type: string
                          optional:
                            description: Accepted for compatibility. A missing value is always reported.
                            nullable: true
                            type: boolean
                        required:
                        - key
                        - name
                        type: object
                      secretKeyRef:
                        nullable: true
                        properties:
                          key:
                            type: string
                          name:
                            type: string
                          optional:
                            description: Accepted for compatibility. A missing value is always reported.
                            nullable: true
                            type: boolean
                        required:
                        - key
                        - name
                        type: object
                    type: object
                type: object
            type: object
            x-kubernetes-validations:
            - message: "tunnelId cannot be added, changed or removed: make a new CloudflareTunnel"
              rule: >-
                has(self.tunnelId) == has(oldSelf.tunnelId) && (!has(self.tunnelId) ||
                self.tunnelId == oldSelf.tunnelId)
          status:
            nullable: true
            properties:
              accountTag:
                nullable: true
                type: string
              adopted:
                description: The tunnel was there first, and is never deleted.
                nullable: true
                type: boolean
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When the status last changed.
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      type: string
                    status:
                      default: ""
                      type: string
                    type:
                      default: ""
                      type: string
                  type: object
                type: array
              connections:
                description: Their connections to the edge.
                format: int32
                nullable: true
                type: integer
              connsActiveAt:
                nullable: true
                type: string
              connsInactiveAt:
                nullable: true
                type: string
              createdAt:
                nullable: true
                type: string
              dnsRecords:
                format: int32
                nullable: true
                type: integer
              dnsRecordsReady:
                format: int32
                nullable: true
                type: integer
              givenToken:
                description: >-
                  A digest of the token by which the tunnel came, if it can so run without
                  Cloudflare's API.
                nullable: true
                type: string
              hasRoutes:
                description: The tunnel may have private network routes that edgepod made.
                nullable: true
                type: boolean
              id:
                nullable: true
                type: string
              instances:
                description: Connectors that are connected.
                format: int32
                nullable: true
                type: integer
              name:
                nullable: true
                type: string
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              onlyGeneratedRules:
                description: None of those rules was hand-written.
                nullable: true
                type: boolean
              originPorts:
                additionalProperties:
                  format: int32
                  type: integer
                description: The loopback ports on which cloudflared finds Envoy.
                nullable: true
                type: object
              pendingName:
                description: The name under which a tunnel may have been made whose id is not yet known.
                nullable: true
                type: string
              remoteConfig:
                nullable: true
                type: boolean
              rotation:
                description: >-
                  A change of the tunnel's secret, after which some connectors are still to be
                  evicted.
                nullable: true
                properties:
                  oldConnectors:
                    description: The ids of those that connected with the old secret.
                    items:
                      type: string
                    type: array
                  replacedAt:
                    description: When a connector was first seen with the new secret, in seconds since 1970.
                    format: int64
                    nullable: true
                    type: integer
                required:
                - oldConnectors
                type: object
              rulesToEnter:
                additionalProperties:
                  type: string
                description: Where each hostname must be led in Cloudflare's dashboard, and is not yet.
                nullable: true
                type: object
              status:
                description: "`inactive`, `healthy`, `degraded` or `down`."
                nullable: true
                type: string
              type:
                nullable: true
                type: string
              writtenRules:
                description: Digests of the rules that edgepod wrote, which tell them from someone else's.
                items:
                  type: string
                nullable: true
                type: array
            type: object
        required:
        - spec
        title: CloudflareTunnel
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: dnsrecords.cloudflare.unmango.dev
spec:
  group: cloudflare.unmango.dev
  names:
    categories:
    - cloudflare
    kind: DnsRecord
    plural: dnsrecords
    singular: dnsrecord
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .status.type
      name: Type
      type: string
    - jsonPath: .status.name
      name: Hostname
      type: string
    - jsonPath: .status.content
      name: Content
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One DNS record at Cloudflare.
        properties:
          spec:
            description: One DNS record at Cloudflare.
            properties:
              record:
                description: Exactly one record.
                maxProperties: 1
                minProperties: 1
                properties:
                  aRecord:
                    nullable: true
                    properties:
                      comment:
                        description: Shares Cloudflare's 100 characters with the owner mark, and is cut to fit.
                        nullable: true
                        type: string
                      content:
                        nullable: true
                        type: string
                      name:
                        description: A full name or, with `zoneId`, one relative to the zone (`@` is its apex).
                        maxLength: 255
                        minLength: 1
                        type: string
                      proxied:
                        nullable: true
                        type: boolean
                      settings:
                        nullable: true
                        properties:
                          flattenCname:
                            default: false
                            description: For a CNAME that is not proxied.
                            type: boolean
                          ipv4Only:
                            default: false
                            type: boolean
                          ipv6Only:
                            default: false
                            type: boolean
                        type: object
                      tags:
                        items:
                          type: string
                        type: array
                      ttl:
                        description: Seconds; 1 (the default) is automatic. A proxied record's is always automatic.
                        format: int32
                        nullable: true
                        type: integer
                      type:
                        description: If given, it must agree with the field that holds this record.
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                  aaaaRecord:
                    nullable: true
                    properties:
                      comment:
                        description: Shares Cloudflare's 100 characters with the owner mark, and is cut to fit.
                        nullable: true
                        type: string
                      content:
                        nullable: true
                        type: string
                      name:
                        description: A full name or, with `zoneId`, one relative to the zone (`@` is its apex).
                        maxLength: 255
                        minLength: 1
                        type: string
                      proxied:
                        nullable: true
                        type: boolean
                      settings:
                        nullable: true
                        properties:
                          flattenCname:
                            default: false
                            description: For a CNAME that is not proxied.
                            type: boolean
                          ipv4Only:
                            default: false
                            type: boolean
                          ipv6Only:
                            default: false
                            type: boolean
                        type: object
                      tags:
                        items:
                          type: string
                        type: array
                      ttl:
                        description: Seconds; 1 (the default) is automatic. A proxied record's is always automatic.
                        format: int32
                        nullable: true
                        type: integer
                      type:
                        description: If given, it must agree with the field that holds this record.
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                  caaRecord:
                    nullable: true
                    properties:
                      comment:
                        description: Shares Cloudflare's 100 characters with the owner mark, and is cut to fit.
                        nullable: true
                        type: string
                      content:
                        nullable: true
                        type: string
                      data:
                        nullable: true
                        properties:
                          flags:
                            default: 0
                            format: int32
                            maximum: 255.0
                            minimum: 0.0
                            type: integer
                          tag:
                            default: ""
                            type: string
                          value:
                            default: ""
                            type: string
                        type: object
                      name:
                        description: A full name or, with `zoneId`, one relative to the zone (`@` is its apex).
                        maxLength: 255
                        minLength: 1
                        type: string
                      proxied:
                        nullable: true
                        type: boolean
                      settings:
                        nullable: true
                        properties:
                          flattenCname:
                            default: false
                            description: For a CNAME that is not proxied.
                            type: boolean
                          ipv4Only:
                            default: false
                            type: boolean
                          ipv6Only:
                            default: false
                            type: boolean
                        type: object
                      tags:
                        items:
                          type: string
                        type: array
                      ttl:
                        description: Seconds; 1 (the default) is automatic. A proxied record's is always automatic.
                        format: int32
                        nullable: true
                        type: integer
                      type:
                        description: If given, it must agree with the field that holds this record.
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                  cnameRecord:
                    nullable: true
                    properties:
                      comment:
                        description: Shares Cloudflare's 100 characters with the owner mark, and is cut to fit.
                        nullable: true
                        type: string
                      content:
                        nullable: true
                        type: string
                      name:
                        description: A full name or, with `zoneId`, one relative to the zone (`@` is its apex).
                        maxLength: 255
                        minLength: 1
                        type: string
                      proxied:
                        nullable: true
                        type: boolean
                      settings:
                        nullable: true
                        properties:
                          flattenCname:
                            default: false
                            description: For a CNAME that is not proxied.
                            type: boolean
                          ipv4Only:
                            default: false
                            type: boolean
                          ipv6Only:
                            default: false
                            type: boolean
                        type: object
                      tags:
                        items:
                          type: string
                        type: array
                      ttl:
                        description: Seconds; 1 (the default) is automatic. A proxied record's is always automatic.
                        format: int32
                        nullable: true
                        type: integer
                      tunnelRef:
                        description: "In place of `content`: a CloudflareTunnel in this namespace. Such a record is proxied by default."
                        nullable: true
                        properties:
                          name:
                            type: string
                        required:
                        - name
                        type: object
                      type:
                        description: If given, it must agree with the field that holds this record.
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                  dsRecord:
                    description: Its content is `KEY_TAG ALGORITHM DIGEST_TYPE DIGEST`.
                    nullable: true
                    properties:
                      comment:
                        description: Shares Cloudflare's 100 characters with the owner mark, and is cut to fit.
                        nullable: true
                        type: string
                      content:
                        nullable: true
                        type: string
                      name:
                        description: A full name or, with `zoneId`, one relative to the zone (`@` is its apex).
                        maxLength: 255
                        minLength: 1
                        type: string
                      proxied:
                        nullable: true
                        type: boolean
                      settings:
                        nullable: true
                        properties:
                          flattenCname:
                            default: false
                            description: For a CNAME that is not proxied.
                            type: boolean
                          ipv4Only:
                            default: false
                            type: boolean
                          ipv6Only:
                            default: false
                            type: boolean
                        type: object
                      tags:
                        items:
                          type: string
                        type: array
                      ttl:
                        description: Seconds; 1 (the default) is automatic. A proxied record's is always automatic.
                        format: int32
                        nullable: true
                        type: integer
                      type:
                        description: If given, it must agree with the field that holds this record.
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                  httpsRecord:
                    description: Its content is `PRIORITY TARGET PARAMETERS`, such as `1 . alpn=h3,h2`.
                    nullable: true
                    properties:
                      comment:
                        description: Shares Cloudflare's 100 characters with the owner mark, and is cut to fit.
                        nullable: true
                        type: string
                      content:
                        nullable: true
                        type: string
                      name:
                        description: A full name or, with `zoneId`, one relative to the zone (`@` is its apex).
                        maxLength: 255
                        minLength: 1
                        type: string
                      proxied:
                        nullable: true
                        type: boolean
                      settings:
                        nullable: true
                        properties:
                          flattenCname:
                            default: false
                            description: For a CNAME that is not proxied.
                            type: boolean
                          ipv4Only:
                            default: false
                            type: boolean
                          ipv6Only:
                            default: false
                            type: boolean
                        type: object
                      tags:
                        items:
                          type: string
                        type: array
                      ttl:
                        description: Seconds; 1 (the default) is automatic. A proxied record's is always automatic.
                        format: int32
                        nullable: true
                        type: integer
                      type:
                        description: If given, it must agree with the field that holds this record.
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                  mxRecord:
                    description: Its content is `PRIORITY TARGET`, such as `10 mail.example.com`.
                    nullable: true
                    properties:
                      comment:
                        description: Shares Cloudflare's 100 characters with the owner mark, and is cut to fit.
                        nullable: true
                        type: string
                      content:
                        nullable: true
                        type: string
                      name:
                        description: A full name or, with `zoneId`, one relative to the zone (`@` is its apex).
                        maxLength: 255
                        minLength: 1
                        type: string
                      proxied:
                        nullable: true
                        type: boolean
                      settings:
                        nullable: true
                        properties:
                          flattenCname:
                            default: false
                            description: For a CNAME that is not proxied.
                            type: boolean
                          ipv4Only:
                            default: false
                            type: boolean
                          ipv6Only:
                            default: false
                            type: boolean
                        type: object
                      tags:
                        items:
                          type: string
                        type: array
                      ttl:
                        description: Seconds; 1 (the default) is automatic. A proxied record's is always automatic.
                        format: int32
                        nullable: true
                        type: integer
                      type:
                        description: If given, it must agree with the field that holds this record.
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                  nsRecord:
                    description: Its content is the name of a name server.
                    nullable: true
                    properties:
                      comment:
                        description: Shares Cloudflare's 100 characters with the owner mark, and is cut to fit.
                        nullable: true
                        type: string
                      content:
                        nullable: true
                        type: string
                      name:
                        description: A full name or, with `zoneId`, one relative to the zone (`@` is its apex).
                        maxLength: 255
                        minLength: 1
                        type: string
                      proxied:
                        nullable: true
                        type: boolean
                      settings:
                        nullable: true
                        properties:
                          flattenCname:
                            default: false
                            description: For a CNAME that is not proxied.
                            type: boolean
                          ipv4Only:
                            default: false
                            type: boolean
                          ipv6Only:
                            default: false
                            type: boolean
                        type: object
                      tags:
                        items:
                          type: string
                        type: array
                      ttl:
                        description: Seconds; 1 (the default) is automatic. A proxied record's is always automatic.
                        format: int32
                        nullable: true
                        type: integer
                      type:
                        description: If given, it must agree with the field that holds this record.
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                  ptrRecord:
                    description: Its content is a hostname.
                    nullable: true
                    properties:
                      comment:
                        description: Shares Cloudflare's 100 characters with the owner mark, and is cut to fit.
                        nullable: true
                        type: string
                      content:
                        nullable: true
                        type: string
                      name:
                        description: A full name or, with `zoneId`, one relative to the zone (`@` is its apex).
                        maxLength: 255
                        minLength: 1
                        type: string
                      proxied:
                        nullable: true
                        type: boolean
                      settings:
                        nullable: true
                        properties:
                          flattenCname:
                            default: false
                            description: For a CNAME that is not proxied.
                            type: boolean
                          ipv4Only:
                            default: false
                            type: boolean
                          ipv6Only:
                            default: false
                            type: boolean
                        type: object
                      tags:
                        items:
                          type: string
                        type: array
                      ttl:
                        description: Seconds; 1 (the default) is automatic. A proxied record's is always automatic.
                        format: int32
                        nullable: true
                        type: integer
                      type:
                        description: If given, it must agree with the field that holds this record.
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                  srvRecord:
                    description: Its content is `PRIORITY WEIGHT PORT TARGET`.
                    nullable: true
                    properties:
                      comment:
                        description: Shares Cloudflare's 100 characters with the owner mark, and is cut to fit.
                        nullable: true
                        type: string
                      content:
                        nullable: true
                        type: string
                      name:
                        description: A full name or, with `zoneId`, one relative to the zone (`@` is its apex).
                        maxLength: 255
                        minLength: 1
                        type: string
                      proxied:
                        nullable: true
                        type: boolean
                      settings:
                        nullable: true
                        properties:
                          flattenCname:
                            default: false
                            description: For a CNAME that is not proxied.
                            type: boolean
                          ipv4Only:
                            default: false
                            type: boolean
                          ipv6Only:
                            default: false
                            type: boolean
                        type: object
                      tags:
                        items:
                          type: string
                        type: array
                      ttl:
                        description: Seconds; 1 (the default) is automatic. A proxied record's is always automatic.
                        format: int32
                        nullable: true
                        type: integer
                      type:
                        description: If given, it must agree with the field that holds this record.
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                  sshfpRecord:
                    description: Its content is `ALGORITHM TYPE FINGERPRINT`.
                    nullable: true
                    properties:
                      comment:
                        description: Shares Cloudflare's 100 characters with the owner mark, and is cut to fit.
                        nullable: true
                        type: string
                      content:
                        nullable: true
                        type: string
                      name:
                        description: A full name or, with `zoneId`, one relative to the zone (`@` is its apex).
                        maxLength: 255
                        minLength: 1
                        type: string
                      proxied:
                        nullable: true
                        type: boolean
                      settings:
                        nullable: true
                        properties:
                          flattenCname:
                            default: false
                            description: For a CNAME that is not proxied.
                            type: boolean
                          ipv4Only:
                            default: false
                            type: boolean
                          ipv6Only:
                            default: false
                            type: boolean
                        type: object
                      tags:
                        items:
                          type: string
                        type: array
                      ttl:
                        description: Seconds; 1 (the default) is automatic. A proxied record's is always automatic.
                        format: int32
                        nullable: true
                        type: integer
                      type:
                        description: If given, it must agree with the field that holds this record.
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                  svcbRecord:
                    description: Its content is `PRIORITY TARGET PARAMETERS`.
                    nullable: true
                    properties:
                      comment:
                        description: Shares Cloudflare's 100 characters with the owner mark, and is cut to fit.
                        nullable: true
                        type: string
                      content:
                        nullable: true
                        type: string
                      name:
                        description: A full name or, with `zoneId`, one relative to the zone (`@` is its apex).
                        maxLength: 255
                        minLength: 1
                        type: string
                      proxied:
                        nullable: true
                        type: boolean
                      settings:
                        nullable: true
                        properties:
                          flattenCname:
                            default: false
                            description: For a CNAME that is not proxied.
                            type: boolean
                          ipv4Only:
                            default: false
                            type: boolean
                          ipv6Only:
                            default: false
                            type: boolean
                        type: object
                      tags:
                        items:
                          type: string
                        type: array
                      ttl:
                        description: Seconds; 1 (the default) is automatic. A proxied record's is always automatic.
                        format: int32
                        nullable: true
                        type: integer
                      type:
                        description: If given, it must agree with the field that holds this record.
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                  tlsaRecord:
                    description: Its content is `USAGE SELECTOR MATCHING_TYPE CERTIFICATE`.
                    nullable: true
                    properties:
                      comment:
                        description: Shares Cloudflare's 100 characters with the owner mark, and is cut to fit.
                        nullable: true
                        type: string
                      content:
                        nullable: true
                        type: string
                      name:
                        description: A full name or, with `zoneId`, one relative to the zone (`@` is its apex).
                        maxLength: 255
                        minLength: 1
                        type: string
                      proxied:
                        nullable: true
                        type: boolean
                      settings:
                        nullable: true
                        properties:
                          flattenCname:
                            default: false
                            description: For a CNAME that is not proxied.
                            type: boolean
                          ipv4Only:
                            default: false
                            type: boolean
                          ipv6Only:
                            default: false
                            type: boolean
                        type: object
                      tags:
                        items:
                          type: string
                        type: array
                      ttl:
                        description: Seconds; 1 (the default) is automatic. A proxied record's is always automatic.
                        format: int32
                        nullable: true
                        type: integer
                      type:
                        description: If given, it must agree with the field that holds this record.
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                  txtRecord:
                    nullable: true
                    properties:
                      comment:
                        description: Shares Cloudflare's 100 characters with the owner mark, and is cut to fit.
                        nullable: true
                        type: string
                      content:
                        nullable: true
                        type: string
                      name:
                        description: A full name or, with `zoneId`, one relative to the zone (`@` is its apex).
                        maxLength: 255
                        minLength: 1
                        type: string
                      proxied:
                        nullable: true
                        type: boolean
                      settings:
                        nullable: true
                        properties:
                          flattenCname:
                            default: false
                            description: For a CNAME that is not proxied.
                            type: boolean
                          ipv4Only:
                            default: false
                            type: boolean
                          ipv6Only:
                            default: false
                            type: boolean
                        type: object
                      tags:
                        items:
                          type: string
                        type: array
                      ttl:
                        description: Seconds; 1 (the default) is automatic. A proxied record's is always automatic.
                        format: int32
                        nullable: true
                        type: integer
                      type:
                        description: If given, it must agree with the field that holds this record.
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                  txtRecrod:
                    description: An older spelling of `txtRecord`.
                    nullable: true
                    properties:
                      comment:
                        description: Shares Cloudflare's 100 characters with the owner mark, and is cut to fit.
                        nullable: true
                        type: string
                      content:
                        nullable: true
                        type: string
                      name:
                        description: A full name or, with `zoneId`, one relative to the zone (`@` is its apex).
                        maxLength: 255
                        minLength: 1
                        type: string
                      proxied:
                        nullable: true
                        type: boolean
                      settings:
                        nullable: true
                        properties:
                          flattenCname:
                            default: false
                            description: For a CNAME that is not proxied.
                            type: boolean
                          ipv4Only:
                            default: false
                            type: boolean
                          ipv6Only:
                            default: false
                            type: boolean
                        type: object
                      tags:
                        items:
                          type: string
                        type: array
                      ttl:
                        description: Seconds; 1 (the default) is automatic. A proxied record's is always automatic.
                        format: int32
                        nullable: true
                        type: integer
                      type:
                        description: If given, it must agree with the field that holds this record.
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                type: object
              zoneId:
                description: The zone. By default, the longest one that the name lies in.
                maxLength: 32
                nullable: true
                type: string
            required:
            - record
            type: object
          status:
            nullable: true
            properties:
              comment:
                nullable: true
                type: string
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When the status last changed.
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      type: string
                    status:
                      default: ""
                      type: string
                    type:
                      default: ""
                      type: string
                  type: object
                type: array
              content:
                nullable: true
                type: string
              id:
                nullable: true
                type: string
              name:
                nullable: true
                type: string
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              type:
                nullable: true
                type: string
              zoneId:
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: DnsRecord
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: edgepods.cloudflare.unmango.dev
spec:
  group: cloudflare.unmango.dev
  names:
    kind: EdgePod
    plural: edgepods
    singular: edgepod
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .status.ownerId
      name: Owner
      type: string
    - jsonPath: .status.handoff.phase
      name: Phase
      type: string
    - jsonPath: .status.handoff.waitingFor
      name: Waiting for
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The state of an edgepod install as a whole.
        properties:
          spec:
            default: {}
            description: edgepod makes this object and reports on it.
            properties:
              handoff:
                description: Overrides the install's hand-off policy. `edgepod handoff` sets it.
                enum:
                - Never
                - Auto
                - null
                nullable: true
                type: string
            type: object
          status:
            nullable: true
            properties:
              children:
                description: >-
                  Envoy and each cloudflared, in the pod that leads and in the proxies. Those in
                  trouble come first.
                items:
                  properties:
                    lastError:
                      description: Why it last ended or lost the edge. It stays after the child has recovered.
                      nullable: true
                      type: string
                    pod:
                      default: ""
                      type: string
                    program:
                      default: ""
                      description: "`Envoy` or `cloudflared`."
                      type: string
                    restarts:
                      default: 0
                      description: How often it has died or hung in this container.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    since:
                      default: ""
                      description: When it came into that state, by its node's clock.
                      type: string
                    state:
                      default: Starting
                      enum:
                      - Starting
                      - Running
                      - Disconnected
                      - NoUplink
                      - Hung
                      - Restarting
                      - CrashLooping
                      - Unknown
                      type: string
                    tunnel:
                      description: The tunnel of a cloudflared.
                      nullable: true
                      type: string
                  type: object
                type: array
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When the status last changed.
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      type: string
                    status:
                      default: ""
                      type: string
                    type:
                      default: ""
                      type: string
                  type: object
                type: array
              handoff:
                nullable: true
                properties:
                  fallBacks:
                    default: 0
                    description: Recent fall-backs. Each doubles the time for which the network must be healthy.
                    format: int32
                    type: integer
                  fellBackAt:
                    default: 0
                    description: When the last one began, in Unix seconds.
                    format: int64
                    type: integer
                  observedGeneration:
                    default: 0
                    description: The generation whose `spec.handoff` this follows.
                    format: int64
                    type: integer
                  phase:
                    default: Edge
                    enum:
                    - Edge
                    - WaitingForNetwork
                    - Proving
                    - Draining
                    - HandedOff
                    - Returning
                    - FallingBack
                    - FallenBack
                    type: string
                  tunnels:
                    default: []
                    description: The tunnels that have proxies. The edge pod alone serves the others.
                    items:
                      properties:
                        connectors:
                          description: In a fall-back, the connectors that Cloudflare is to drop.
                          items:
                            type: string
                          type: array
                        name:
                          type: string
                        namespace:
                          type: string
                        stage:
                          description: The edge pod serves a tunnel in every stage but `Proxy`.
                          enum:
                          - Proving
                          - Proxy
                          - Returning
                          - FallingBack
                          type: string
                      required:
                      - name
                      - namespace
                      - stage
                      type: object
                    type: array
                  waitingFor:
                    default: ""
                    type: string
                type: object
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              ownerId:
                description: The id in the marks on this install's objects at Cloudflare.
                nullable: true
                type: string
              rejected:
                description: The first objects that Envoy has refused, which only a running Envoy can tell.
                items:
                  properties:
                    kind:
                      type: string
                    message:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                  required:
                  - kind
                  - message
                  - name
                  - namespace
                  type: object
                type: array
              settings:
                description: >-
                  The settings that bear on routing, as JSON, so that `edgepod status` sees what
                  the controller sees.
                nullable: true
                type: string
              sshNode:
                description: The node that the rescue path's SSH leads to.
                nullable: true
                type: string
              zones:
                default: []
                description: >-
                  Zones that may hold this install's records. A zone is listed before the first
                  write to it.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: EdgePod
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: cloudflareloadbalancers.cloudflare.unmango.dev
spec:
  group: cloudflare.unmango.dev
  names:
    categories:
    - cloudflare
    kind: CloudflareLoadBalancer
    plural: cloudflareloadbalancers
    shortNames:
    - cflb
    singular: cloudflareloadbalancer
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.hostname
      name: Hostname
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .status.healthyPools
      name: Healthy
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One hostname, served by the tunnels of several clusters.
        properties:
          spec:
            description: >-
              This cluster's part in a load balancer at Cloudflare. `steering` and
              `sessionAffinity` are shared by all clusters.
            properties:
              hostname:
                description: An Ingress, a route or a Service must serve it.
                maxLength: 254
                minLength: 1
                type: string
              monitor:
                description: How Cloudflare checks this cluster, by HTTPS through each tunnel.
                nullable: true
                properties:
                  expectedBody:
                    maxLength: 1024
                    nullable: true
                    type: string
                  expectedCodes:
                    description: A status such as `401`, or a class. By default `2xx`, after following redirects.
                    nullable: true
                    pattern: ^[1-5](xx|[0-9]{2})$
                    type: string
                  intervalSeconds:
                    description: By default, 60. The plan sets the least.
                    format: uint16
                    maximum: 3600.0
                    minimum: 5.0
                    nullable: true
                    type: integer
                  method:
                    description: By default, `GET`.
                    nullable: true
                    pattern: ^(GET|HEAD)$
                    type: string
                  path:
                    description: By default, `/`.
                    maxLength: 1024
                    nullable: true
                    pattern: ^/[!-~]*$
                    type: string
                  regions:
                    description: >-
                      Where the checks come from, such as ENAM. By default a new pool has WEU, and an
                      existing one keeps what it has. The plan sets how many.
                    items:
                      pattern: ^[A-Z_]{2,11}$
                      type: string
                    maxItems: 14
                    type: array
                  retries:
                    description: By default, 2.
                    format: uint8
                    maximum: 5.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  timeoutSeconds:
                    description: By default, 5.
                    format: uint8
                    maximum: 10.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              sessionAffinity:
                enum:
                - None
                - Cookie
                - IPCookie
                - null
                nullable: true
                type: string
              steering:
                description: Clusters are named by their `clusterName`.
                nullable: true
                properties:
                  countries:
                    additionalProperties:
                      items:
                        type: string
                      type: array
                    description: The same for each country, such as DE. It goes before the region.
                    type: object
                  order:
                    description: The failover order. Clusters that are not named come after, as they joined.
                    items:
                      type: string
                    type: array
                  policy:
                    description: >-
                      By default `Geo` with regions or countries, `Failover` with an order, and else
                      `Weighted`.
                    enum:
                    - Weighted
                    - Failover
                    - Geo
                    - null
                    nullable: true
                    type: string
                  regions:
                    additionalProperties:
                      items:
                        type: string
                      type: array
                    description: >-
                      Clusters in failover order, for each of Cloudflare's regions, such as WEU or
                      ENAM.
                    type: object
                type: object
              tunnels:
                description: By default, the tunnels that serve the hostname.
                items:
                  properties:
                    name:
                      description: >-
                        That of a CloudflareTunnel. `default` is the default tunnel, unless this
                        namespace has one of that name.
                      type: string
                    namespace:
                      nullable: true
                      type: string
                    weight:
                      description: By default, 100.
                      format: uint8
                      maximum: 100.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                  required:
                  - name
                  type: object
                maxItems: 20
                type: array
              weight:
                description: >-
                  This cluster's share. 0 drains it. By default the sum of its tunnels' weights,
                  up to 100.
                format: uint8
                maximum: 100.0
                minimum: 0.0
                nullable: true
                type: integer
            required:
            - hostname
            type: object
            x-kubernetes-validations:
            - message: "hostname cannot be changed: make a new CloudflareLoadBalancer"
              rule: self.hostname == oldSelf.hostname
          status:
            nullable: true
            properties:
              accountId:
                description: Where this cluster may have a pool and a monitor.
                nullable: true
                type: string
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When the status last changed.
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      type: string
                    status:
                      default: ""
                      type: string
                    type:
                      default: ""
                      type: string
                  type: object
                type: array
              healthyPools:
                description: Such as `2/3`.
                nullable: true
                type: string
              joined:
                description: This cluster has been in the load balancer, so it may make it again.
                nullable: true
                type: boolean
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              pools:
                default: []
                description: Every pool of the load balancer, in failover order.
                items:
                  properties:
                    cluster:
                      description: Absent for a pool that a person added.
                      nullable: true
                      type: string
                    enabled:
                      type: boolean
                    health:
                      description: "`Healthy`, `Unhealthy` or `Unknown`."
                      type: string
                    name:
                      type: string
                  required:
                  - enabled
                  - health
                  - name
                  type: object
                type: array
              zoneId:
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: CloudflareLoadBalancer
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: tunnelbindings.cloudflare.unmango.dev
spec:
  group: cloudflare.unmango.dev
  names:
    categories:
    - cloudflare
    kind: TunnelBinding
    plural: tunnelbindings
    singular: tunnelbinding
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .status.hostnames
      name: Hostnames
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Publishes Services without editing them.
        properties:
          status:
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When the status last changed.
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      type: string
                    status:
                      default: ""
                      type: string
                    type:
                      default: ""
                      type: string
                  type: object
                type: array
              hostnames:
                default: ""
                type: string
              observedGeneration:
                format: int64
                nullable: true
                type: integer
            type: object
          subjects:
            items:
              properties:
                kind:
                  nullable: true
                  pattern: ^Service$
                  type: string
                name:
                  type: string
                spec:
                  default: {}
                  properties:
                    caPool:
                      description: >-
                        A Secret whose `ca.crt` verifies an https backend. By default, the system's
                        roots do.
                      nullable: true
                      type: string
                    fqdn:
                      description: >-
                        Hostnames, as in a Service's hostname annotation. By default, one under the
                        default domain.
                      nullable: true
                      type: string
                    http2Origin:
                      nullable: true
                      type: boolean
                    noTlsVerify:
                      nullable: true
                      type: boolean
                    path:
                      description: An unanchored regular expression.
                      nullable: true
                      type: string
                    protocol:
                      description: "`http`, `https`, `h2c`, `tcp`, `ssh`, `rdp`, `smb` or `udp`. By default it follows the port."
                      nullable: true
                      type: string
                    target:
                      description: A URL to dial in place of the Service.
                      nullable: true
                      type: string
                  type: object
              required:
              - name
              type: object
            maxItems: 1000
            minItems: 1
            type: array
          tunnelRef:
            description: By default, the default tunnel.
            nullable: true
            properties:
              disableDNSUpdates:
                nullable: true
                type: boolean
              kind:
                description: "`ClusterTunnel` is one in edgepod's namespace. The others are in this one."
                enum:
                - CloudflareTunnel
                - Tunnel
                - ClusterTunnel
                - null
                nullable: true
                type: string
              name:
                description: That of a CloudflareTunnel.
                type: string
            required:
            - name
            type: object
        required:
        - subjects
        title: WithSpec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: cloudflareaccesspolicies.cloudflare.unmango.dev
spec:
  group: cloudflare.unmango.dev
  names:
    categories:
    - cloudflare
    kind: CloudflareAccessPolicy
    plural: cloudflareaccesspolicies
    shortNames:
    - cfap
    singular: cloudflareaccesspolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Who may reach the hostnames of an Ingress, a route, a listener or a Service.
        properties:
          spec:
            description: Puts the hostnames of its targets behind Cloudflare Access.
            properties:
              allow:
                description: Who is let in by the applications that edgepod makes.
                nullable: true
                properties:
                  addresses:
                    description: >-
                      Public addresses or ranges, such as `203.0.113.0/24`. Their visitors need not
                      log in.
                    items:
                      maxLength: 64
                      type: string
                    maxItems: 200
                    type: array
                  emailDomains:
                    description: Such as `example.com`.
                    items:
                      pattern: ^[^@\s]+$
                      type: string
                    maxItems: 200
                    type: array
                  emails:
                    items:
                      pattern: ^[^@\s]+@[^@\s]+$
                      type: string
                    maxItems: 200
                    type: array
                  groups:
                    description: The ids of Access groups.
                    items:
                      type: string
                    maxItems: 200
                    type: array
                  serviceTokens:
                    description: The ids of service tokens, which are not their client ids.
                    items:
                      type: string
                    maxItems: 50
                    type: array
                type: object
                x-kubernetes-validations:
                - message: list at least one email, domain, group, service token or address
                  rule: "[self.?emails, self.?emailDomains, self.?groups, self.?serviceTokens, self.?addresses].exists(it, it.orValue([]).size() > 0)"
              allowLan:
                description: >-
                  Also serves the hostnames on the LAN path and at a Gateway's Service, where no
                  one has to log in.
                nullable: true
                type: boolean
              application:
                description: >-
                  An application that you have made. edgepod verifies its tokens, and needs no
                  API token.
                nullable: true
                properties:
                  audience:
                    description: The application's AUD tag.
                    pattern: ^[0-9a-f]{32,128}$
                    type: string
                  teamDomain:
                    description: Such as `myteam.cloudflareaccess.com`.
                    maxLength: 100
                    pattern: ^[a-z0-9-]+\.cloudflareaccess\.com$
                    type: string
                required:
                - audience
                - teamDomain
                type: object
              bypass:
                description: These paths and those below them need no login, such as `/api/webhooks`.
                items:
                  maxLength: 200
                  pattern: ^(/\.*[-A-Za-z0-9_~@:+=,][-A-Za-z0-9_~@:+=,.]*)+/?$
                  type: string
                maxItems: 20
                type: array
              loginFrom:
                description: Where people may log in from. By default, anywhere.
                nullable: true
                properties:
                  addresses:
                    description: Public addresses or ranges, such as `203.0.113.0/24`.
                    items:
                      maxLength: 64
                      type: string
                    maxItems: 200
                    type: array
                  countries:
                    description: Codes of ISO 3166, such as `GB`.
                    items:
                      pattern: ^[A-Za-z]{2}$
                      type: string
                    maxItems: 250
                    type: array
                type: object
                x-kubernetes-validations:
                - message: list at least one country or address
                  rule: "[self.?countries, self.?addresses].exists(it, it.orValue([]).size() > 0)"
              paths:
                description: Guards only these paths and those below them, such as `/admin`. By default, all.
                items:
                  maxLength: 200
                  pattern: ^(/\.*[-A-Za-z0-9_~@:+=,][-A-Za-z0-9_~@:+=,.]*)+/?$
                  type: string
                maxItems: 20
                type: array
              sessionDuration:
                description: How long a login lasts, such as `30m`. By default `24h`.
                nullable: true
                pattern: ^([0-9]{1,4}[hms]){1,3}$
                type: string
              targetRefs:
                description: Objects in this namespace.
                items:
                  properties:
                    group:
                      description: "Not needed: the kind decides."
                      nullable: true
                      type: string
                    kind:
                      description: "`CloudflareTunnel` is only for the rescue tunnel."
                      enum:
                      - Ingress
                      - HTTPRoute
                      - GRPCRoute
                      - TLSRoute
                      - TCPRoute
                      - UDPRoute
                      - Gateway
                      - ListenerSet
                      - Service
                      - TunnelBinding
                      - CloudflareTunnel
                      type: string
                    name:
                      type: string
                    sectionName:
                      description: One listener of a Gateway or a ListenerSet. By default, all.
                      nullable: true
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                maxItems: 16
                minItems: 1
                type: array
            required:
            - targetRefs
            type: object
            x-kubernetes-validations:
            - message: give either allow, or an application that exists
              rule: has(self.allow) != has(self.application)
            - message: set loginFrom and sessionDuration in the application itself
              rule: "!has(self.application) || !(has(self.loginFrom) || has(self.sessionDuration))"
          status:
            nullable: true
            properties:
              accountId:
                description: Where this policy may have applications.
                nullable: true
                type: string
              applications:
                additionalProperties:
                  type: string
                default: {}
                description: The audience of each hostname's application.
                type: object
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When the status last changed.
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      type: string
                    status:
                      default: ""
                      type: string
                    type:
                      default: ""
                      type: string
                  type: object
                type: array
              keys:
                description: The team's public keys, as a JWKS.
                nullable: true
                type: string
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              teamDomain:
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: CloudflareAccessPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: routepolicies.cloudflare.unmango.dev
spec:
  group: cloudflare.unmango.dev
  names:
    categories:
    - cloudflare
    kind: RoutePolicy
    plural: routepolicies
    singular: routepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Guards and shapes the requests to an Ingress, a route, a listener or a Service.
        properties:
          spec:
            properties:
              addresses:
                description: Who may come in, by the visitor's real address.
                nullable: true
                properties:
                  allow:
                    description: Addresses and ranges. By default, all that are not denied.
                    items:
                      type: string
                    maxItems: 1000
                    minItems: 1
                    nullable: true
                    type: array
                  deny:
                    items:
                      type: string
                    maxItems: 1000
                    nullable: true
                    type: array
                type: object
              affinity:
                description: Keeps a visitor on one endpoint.
                nullable: true
                properties:
                  cookie:
                    properties:
                      maxAge:
                        description: Such as `1h`. By default, until the browser closes.
                        nullable: true
                        type: string
                      name:
                        description: By default `route`.
                        nullable: true
                        type: string
                    type: object
                required:
                - cookie
                type: object
              appRoot:
                description: The path that `/` redirects to.
                nullable: true
                type: string
              backend:
                description: How to talk to the backends.
                nullable: true
                properties:
                  protocol:
                    enum:
                    - HTTP
                    - HTTPS
                    - H2C
                    - GRPC
                    - GRPCS
                    - null
                    nullable: true
                    type: string
                  tls:
                    description: It implies HTTPS.
                    nullable: true
                    properties:
                      caRef:
                        description: By default, the system's roots.
                        nullable: true
                        properties:
                          kind:
                            enum:
                            - Secret
                            - ConfigMap
                            type: string
                          name:
                            type: string
                        required:
                        - kind
                        - name
                        type: object
                      serverName:
                        description: >-
                          The name to ask for and to check. With `verify`, it is by default
                          `SERVICE.NAMESPACE.svc`.
                        nullable: true
                        type: string
                      verify:
                        description: Checks the backend's certificate. By default, only if there is a `caRef`.
                        nullable: true
                        type: boolean
                    type: object
                type: object
              basicAuth:
                description: Asks for a password.
                nullable: true
                properties:
                  realm:
                    nullable: true
                    type: string
                  removeHeader:
                    description: Keeps the Authorization header from the backend.
                    nullable: true
                    type: boolean
                  secretRef:
                    description: A Secret with an htpasswd file in its key `auth` or `users`.
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                  userHeader:
                    description: The header that tells the backend who the user is.
                    nullable: true
                    type: string
                required:
                - secretRef
                type: object
              clientCertificate:
                description: Asks for a client certificate on the LAN, and closes the hostname on the tunnel.
                nullable: true
                properties:
                  caRef:
                    description: An object in this namespace with the key `ca.crt`.
                    properties:
                      kind:
                        enum:
                        - Secret
                        - ConfigMap
                        type: string
                      name:
                        type: string
                    required:
                    - kind
                    - name
                    type: object
                  passCertificate:
                    description: Sends the backend the certificate itself.
                    nullable: true
                    type: boolean
                required:
                - caRef
                type: object
              compression:
                description: Compresses responses.
                nullable: true
                type: boolean
              cors:
                description: As the Gateway API's CORS filter.
                nullable: true
                properties:
                  allowCredentials:
                    nullable: true
                    type: boolean
                  allowHeaders:
                    items:
                      type: string
                    nullable: true
                    type: array
                  allowMethods:
                    items:
                      type: string
                    nullable: true
                    type: array
                  allowOrigins:
                    items:
                      type: string
                    nullable: true
                    type: array
                  exposeHeaders:
                    items:
                      type: string
                    nullable: true
                    type: array
                  maxAge:
                    description: In seconds.
                    format: int32
                    nullable: true
                    type: integer
                type: object
              errorPages:
                description: Services that supply the pages for some statuses.
                items:
                  properties:
                    path:
                      description: The path to ask for, in which `{status}` stands for the status. By default `/`.
                      nullable: true
                      type: string
                    service:
                      description: A Service in this namespace.
                      properties:
                        name:
                          type: string
                        port:
                          description: Its number or its name.
                          x-kubernetes-int-or-string: true
                      required:
                      - name
                      - port
                      type: object
                    statuses:
                      description: Such as `"404"` or `"500-599"`.
                      items:
                        description: >-
                          IntOrString is a type that can hold an int32 or a string.  When used in JSON or
                          YAML marshalling and unmarshalling, it produces or consumes the inner type. 
                          This allows you to have, for example, a JSON field that can accept a name or number.
                        x-kubernetes-int-or-string: true
                      type: array
                  required:
                  - service
                  - statuses
                  type: object
                maxItems: 8
                nullable: true
                type: array
              forwardAuth:
                description: Asks another server about each request, with Traefik's conventions.
                nullable: true
                properties:
                  caRef:
                    description: The CA of the service, if the system does not trust it.
                    nullable: true
                    properties:
                      kind:
                        enum:
                        - Secret
                        - ConfigMap
                        type: string
                      name:
                        type: string
                    required:
                    - kind
                    - name
                    type: object
                  requestHeaders:
                    description: The visitor's headers that are passed on. By default, all.
                    items:
                      type: string
                    nullable: true
                    type: array
                  responseHeaders:
                    description: The headers of the answer that the backend is sent.
                    items:
                      type: string
                    nullable: true
                    type: array
                  signIn:
                    description: >-
                      Where a visitor goes who is answered 401. The parameter `rd` is added, with the
                      URL that was asked for.
                    nullable: true
                    type: string
                  url:
                    description: A request passes if this answers 2xx.
                    type: string
                required:
                - url
                type: object
              hostnames:
                description: Narrows the policy to these hostnames, which may be wildcards.
                items:
                  type: string
                maxItems: 16
                nullable: true
                type: array
              httpsRedirect:
                description: Sends visitors who come by plain HTTP to HTTPS.
                nullable: true
                type: boolean
              jwt:
                description: Asks for a bearer token.
                nullable: true
                properties:
                  audiences:
                    description: By default, any.
                    items:
                      type: string
                    nullable: true
                    type: array
                  caRef:
                    description: The CA of `jwksUrl`, if the system does not trust it.
                    nullable: true
                    properties:
                      kind:
                        enum:
                        - Secret
                        - ConfigMap
                        type: string
                      name:
                        type: string
                    required:
                    - kind
                    - name
                    type: object
                  claimHeaders:
                    additionalProperties:
                      type: string
                    description: The claim that each header passes to the backend.
                    nullable: true
                    type: object
                  claims:
                    additionalProperties:
                      items:
                        type: string
                      type: array
                    description: Each of these claims must have one of its values.
                    nullable: true
                    type: object
                  issuer:
                    type: string
                  jwks:
                    description: The issuer's keys, as JSON.
                    nullable: true
                    type: string
                  jwksUrl:
                    description: Where the issuer's keys are. Write this or `jwks`.
                    nullable: true
                    type: string
                required:
                - issuer
                type: object
              maxBodySize:
                description: Answers 413 to a larger body. It is a number of bytes, or a size such as `10Mi`.
                nullable: true
                x-kubernetes-int-or-string: true
              oidc:
                description: Has visitors log in at an OpenID Connect provider.
                nullable: true
                properties:
                  caRef:
                    description: The CA of the provider, if the system does not trust it.
                    nullable: true
                    properties:
                      kind:
                        enum:
                        - Secret
                        - ConfigMap
                        type: string
                      name:
                        type: string
                    required:
                    - kind
                    - name
                    type: object
                  callbackPath:
                    description: Where the provider sends visitors back to. By default `/oauth2/callback`.
                    nullable: true
                    type: string
                  claimHeaders:
                    additionalProperties:
                      type: string
                    description: The claim that each header passes to the backend.
                    nullable: true
                    type: object
                  claims:
                    additionalProperties:
                      items:
                        type: string
                      type: array
                    description: Each of these claims must have one of its values.
                    nullable: true
                    type: object
                  clientId:
                    type: string
                  clientSecretRef:
                    description: A Secret with the key `client-secret`.
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                  issuer:
                    type: string
                  logoutPath:
                    description: A path that ends the login.
                    nullable: true
                    type: string
                  scopes:
                    description: By default `email` and `profile`. `openid` is always asked for.
                    items:
                      type: string
                    nullable: true
                    type: array
                required:
                - clientId
                - clientSecretRef
                - issuer
                type: object
              paths:
                description: Narrows the policy to these paths and all below them, in whole segments.
                items:
                  type: string
                maxItems: 16
                nullable: true
                type: array
              rateLimit:
                description: Answers 429 to an address that sends too many requests.
                nullable: true
                properties:
                  burst:
                    description: How many requests may come at once. By default, as many as `requests`.
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  per:
                    description: By default `1s`.
                    nullable: true
                    type: string
                  requests:
                    format: int32
                    minimum: 1.0
                    type: integer
                required:
                - requests
                type: object
              requestHeaders:
                nullable: true
                properties:
                  remove:
                    items:
                      type: string
                    nullable: true
                    type: array
                  set:
                    additionalProperties:
                      type: string
                    nullable: true
                    type: object
                type: object
              responseHeaders:
                nullable: true
                properties:
                  remove:
                    items:
                      type: string
                    nullable: true
                    type: array
                  set:
                    additionalProperties:
                      type: string
                    nullable: true
                    type: object
                type: object
              retries:
                nullable: true
                properties:
                  count:
                    description: How often a request may be sent after the first time.
                    format: int32
                    maximum: 10.0
                    minimum: 0.0
                    type: integer
                  statuses:
                    description: The statuses that are retried, besides failures to connect.
                    items:
                      format: int32
                      type: integer
                    nullable: true
                    type: array
                required:
                - count
                type: object
              rewrite:
                description: Changes the path that the backend is sent.
                nullable: true
                properties:
                  pattern:
                    description: A regular expression that is sought in the path.
                    type: string
                  replacement:
                    description: >-
                      It replaces what was found. `$1` to `$9` stand for groups, and `$$` for a
                      dollar sign.
                    type: string
                required:
                - pattern
                - replacement
                type: object
              satisfy:
                description: >-
                  Whether a request must pass all of this policy's guards, which is the default,
                  or any one. `addresses.deny` and `clientCertificate` hold either way.
                enum:
                - All
                - Any
                - null
                nullable: true
                type: string
              targetRefs:
                description: Objects in this namespace.
                items:
                  properties:
                    group:
                      description: "Not needed: the kind decides."
                      nullable: true
                      type: string
                    kind:
                      description: A guard closes a route of streams, which cannot meet it.
                      enum:
                      - Ingress
                      - HTTPRoute
                      - GRPCRoute
                      - TLSRoute
                      - TCPRoute
                      - UDPRoute
                      - Gateway
                      - ListenerSet
                      - Service
                      - TunnelBinding
                      type: string
                    name:
                      type: string
                    sectionName:
                      description: >-
                        One listener of a Gateway or a ListenerSet, or one named rule of an HTTPRoute
                        or a GRPCRoute. By default, all.
                      nullable: true
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                maxItems: 16
                minItems: 1
                type: array
              timeouts:
                nullable: true
                properties:
                  connect:
                    description: For connecting to the backend, such as `5s`.
                    nullable: true
                    type: string
                  idle:
                    description: How long the backend and the visitor may both be silent.
                    nullable: true
                    type: string
                  request:
                    description: For the whole response.
                    nullable: true
                    type: string
                type: object
            required:
            - targetRefs
            type: object
          status:
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When the status last changed.
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      type: string
                    status:
                      default: ""
                      type: string
                    type:
                      default: ""
                      type: string
                  type: object
                type: array
              observedGeneration:
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: RoutePolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edgepod
  labels:
    app.kubernetes.io/name: edgepod
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, ingressclasses]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses/status]
    verbs: [patch]
  - apiGroups: [gateway.networking.k8s.io]
    resources:
      - gatewayclasses
      - gateways
      - listenersets
      - httproutes
      - grpcroutes
      - tlsroutes
      - tcproutes
      - udproutes
      - backendtlspolicies
      - referencegrants
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources:
      - gatewayclasses/status
      - gateways/status
      - listenersets/status
      - httproutes/status
      - grpcroutes/status
      - tlsroutes/status
      - tcproutes/status
      - udproutes/status
      - backendtlspolicies/status
    verbs: [patch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses]
    verbs: [create]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses]
    resourceNames: ["cloudflare"]
    verbs: [patch]
  - apiGroups: [traefik.io, traefik.containo.us]
    resources: [middlewares]
    verbs: [list, watch]
  - apiGroups: [gateway.envoyproxy.io]
    resources: [securitypolicies, clienttrafficpolicies, backendtrafficpolicies, envoyextensionpolicies]
    verbs: [list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [clustertrustbundles]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - gatewayclasses.gateway.networking.k8s.io
      - gateways.gateway.networking.k8s.io
      - listenersets.gateway.networking.k8s.io
      - httproutes.gateway.networking.k8s.io
      - grpcroutes.gateway.networking.k8s.io
      - tlsroutes.gateway.networking.k8s.io
      - tcproutes.gateway.networking.k8s.io
      - udproutes.gateway.networking.k8s.io
      - backendtlspolicies.gateway.networking.k8s.io
      - referencegrants.gateway.networking.k8s.io
      - middlewares.traefik.io
      - middlewares.traefik.containo.us
      - securitypolicies.gateway.envoyproxy.io
      - clienttrafficpolicies.gateway.envoyproxy.io
      - backendtrafficpolicies.gateway.envoyproxy.io
      - envoyextensionpolicies.gateway.envoyproxy.io
      - cloudflaretunnels.cloudflare.unmango.dev
      - cloudflareds.cloudflare.unmango.dev
      - dnsrecords.cloudflare.unmango.dev
      - edgepods.cloudflare.unmango.dev
      - cloudflaregatewayconfigs.cloudflare.unmango.dev
      - tunnelbindings.cloudflare.unmango.dev
      - cloudflareloadbalancers.cloudflare.unmango.dev
      - cloudflareaccesspolicies.cloudflare.unmango.dev
      - routepolicies.cloudflare.unmango.dev
    verbs: [get]
  - apiGroups: [cloudflare.unmango.dev]
    resources: [cloudflaretunnels, cloudflareds, dnsrecords, cloudflareloadbalancers, cloudflareaccesspolicies, edgepods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [cloudflare.unmango.dev]
    resources: [cloudflaregatewayconfigs, tunnelbindings, routepolicies]
    verbs: [list, watch]
  - apiGroups: [cloudflare.unmango.dev]
    resources:
      - cloudflaretunnels/status
      - cloudflareds/status
      - dnsrecords/status
      - cloudflareloadbalancers/status
      - cloudflareaccesspolicies/status
      - tunnelbindings/status
      - routepolicies/status
      - edgepods/status
      - cloudflaregatewayconfigs/status
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments, daemonsets]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [list, watch]
  # For a hand-off: to know proxies by their tokens, to name what blocks them, and to have this role own them.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [edgepod]
    verbs: [get]
---
# Never bound across the cluster. The controller binds it in a namespace while it has work there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edgepod-tenant
  labels:
    app.kubernetes.io/name: edgepod
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments, daemonsets]
    verbs: [get, create, patch, delete]
  - apiGroups: [""]
    resources: [serviceaccounts, services]
    verbs: [create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edgepod-binder
  labels:
    app.kubernetes.io/name: edgepod
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    resourceNames: [edgepod-tenant]
    verbs: [delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [edgepod-tenant]
    verbs: [bind]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edgepod
  labels:
    app.kubernetes.io/name: edgepod
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edgepod}
subjects:
  - kind: ServiceAccount
    name: edgepod
    namespace: edgepod-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edgepod-binder
  labels:
    app.kubernetes.io/name: edgepod
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edgepod-binder}
subjects:
  - kind: ServiceAccount
    name: edgepod
    namespace: edgepod-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: edgepod
  namespace: edgepod-system
  labels:
    app.kubernetes.io/name: edgepod
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  # To keep the edge pods on living nodes, and for `edgepod doctor` to say why one is not ready.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: edgepod
  namespace: edgepod-system
  labels:
    app.kubernetes.io/name: edgepod
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: edgepod}
subjects:
  - kind: ServiceAccount
    name: edgepod
    namespace: edgepod-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: edgepod-own-namespace
  namespace: edgepod-system
  labels:
    app.kubernetes.io/name: edgepod
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edgepod-tenant}
subjects:
  - kind: ServiceAccount
    name: edgepod
    namespace: edgepod-system
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: edgepod
  namespace: edgepod-system
  labels:
    app.kubernetes.io/name: edgepod
    app.kubernetes.io/version: "0.2.0"
  # The controller reads these here, so a change of them replaces no edge pod.
  annotations:
    cloudflare.unmango.dev/spare: "true"
    cloudflare.unmango.dev/no-standby: "false"
    cloudflare.unmango.dev/handoff-constraints: "{}"
spec:
  replicas: 1
  # The new pod connects before the old one leaves, also on one node, where they share their ports.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: edgepod
      app.kubernetes.io/component: edge
  template:
    metadata:
      labels:
        app.kubernetes.io/component: edge
        app.kubernetes.io/name: edgepod
        cloudflare.unmango.dev/control: "true"
        # For a Service that is to lead to the spare too.
        cloudflare.unmango.dev/edge: "true"
        cloudflare.unmango.dev/revision: "50dfa16c34377a76"
    spec:
      serviceAccountName: edgepod
      # No ports are declared: on the host network they would become host ports, which bind the scheduler.
      hostNetwork: true
      dnsPolicy: Default
      # A Service named edgepod would otherwise set EDGEPOD_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - key: node.kubernetes.io/not-ready
          operator: Exists
        - key: node.kubernetes.io/network-unavailable
          operator: Exists
        - effect: NoExecute
          key: node.kubernetes.io/unreachable
          operator: Exists
          tolerationSeconds: 60
        - key: node.cloudprovider.kubernetes.io/uninitialized
          operator: Exists
        - key: node.cilium.io/agent-not-ready
          operator: Exists
        - key: node-role.kubernetes.io/control-plane
          operator: Exists
        - key: node-role.kubernetes.io/master
          operator: Exists
        - key: CriticalAddonsOnly
          operator: Exists
        - effect: NoSchedule
          key: node.kubernetes.io/unschedulable
          operator: Exists
        - effect: NoSchedule
          key: node.kubernetes.io/disk-pressure
          operator: Exists
        - effect: NoSchedule
          key: node.kubernetes.io/memory-pressure
          operator: Exists
        - effect: NoSchedule
          key: node.kubernetes.io/pid-pressure
          operator: Exists
      affinity:
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchExpressions:
                - key: cloudflare.unmango.dev/revision
                  operator: In
                  values:
                  - 50dfa16c34377a76
                matchLabels:
                  app.kubernetes.io/component: spare
                  app.kubernetes.io/name: edgepod
              topologyKey: kubernetes.io/hostname
            weight: 100
          - podAffinityTerm:
              labelSelector:
                matchExpressions:
                - key: cloudflare.unmango.dev/revision
                  operator: NotIn
                  values:
                  - 50dfa16c34377a76
                matchLabels:
                  app.kubernetes.io/component: edge
                  app.kubernetes.io/name: edgepod
              topologyKey: kubernetes.io/hostname
            weight: 30
          - podAffinityTerm:
              labelSelector:
                matchExpressions:
                - key: cloudflare.unmango.dev/revision
                  operator: In
                  values:
                  - 50dfa16c34377a76
                matchLabels:
                  app.kubernetes.io/component: edge
                  app.kubernetes.io/name: edgepod
              topologyKey: kubernetes.io/hostname
            weight: 30
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: edgepod
              app.kubernetes.io/component: edge
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: edgepod
          image: "localhost/edgepod:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [run]
          env:
            - name: EDGEPOD_NAMESPACE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}
            - name: EDGEPOD_POD_NAME
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}
            - name: EDGEPOD_POD_IPS
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIPs}}
            - name: EDGEPOD_NODE_IP
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.hostIP}}
            - {name: EDGEPOD_ACCESS_LOG, value: "false"}
            - {name: EDGEPOD_API_TOKEN_FILE, value: "/etc/edgepod/token"}
            - {name: EDGEPOD_BACKEND_SILENCE, value: "7s"}
            - {name: EDGEPOD_BALANCE_SERVICES, value: "false"}
            - {name: EDGEPOD_CLAIM_CLASSLESS_SERVICES, value: "false"}
            - {name: EDGEPOD_CONTROL_ADDRESS, value: "[::]:17601"}
            - {name: EDGEPOD_DRAIN_TIMEOUT, value: "30s"}
            - {name: EDGEPOD_DRY_RUN, value: "false"}
            - {name: EDGEPOD_ENVOY_WORKERS, value: "2"}
            - {name: EDGEPOD_GATEWAY_CLASS_ENABLED, value: "true"}
            - {name: EDGEPOD_GATEWAY_CLASS_NAME, value: "cloudflare"}
            - {name: EDGEPOD_HANDOFF, value: "Auto"}
            - {name: EDGEPOD_HANDOFF_SETTLE, value: "15s"}
            - {name: EDGEPOD_HEALTH_ADDRESS, value: "127.0.0.1:17600"}
            - {name: EDGEPOD_LAN, value: "false"}
            - {name: EDGEPOD_LAN_HTTPS_PORT, value: "18443"}
            - {name: EDGEPOD_LAN_HTTP_PORT, value: "18080"}
            - {name: EDGEPOD_LAN_UDP_PORTS, value: "18000-18099"}
            - {name: EDGEPOD_LOG_FORMAT, value: "json"}
            - {name: EDGEPOD_LOG_LEVEL, value: "info"}
            - {name: EDGEPOD_MAX_DELETIONS, value: "10"}
            - {name: EDGEPOD_MAX_DELETIONS_PERCENT, value: "30"}
            - {name: EDGEPOD_MEASURED_HOSTNAMES, value: "200"}
            - {name: EDGEPOD_ORIGIN_PORTS, value: "17610-17999"}
            - {name: EDGEPOD_ORIGIN_SOCKETS, value: "false"}
            - {name: EDGEPOD_RESCUE_SSH_PORT, value: "22"}
            - {name: EDGEPOD_RESYNC_INTERVAL, value: "2m"}
            - {name: EDGEPOD_SHARE_HOSTS, value: "true"}
            - {name: EDGEPOD_STANDBY, value: "true"}
            - {name: EDGEPOD_STATE_DIR, value: "/run/edgepod/state"}
            - {name: EDGEPOD_TUNNEL_PER_INGRESS, value: "false"}
            - {name: EDGEPOD_TUNNEL_TOKEN_FILE, value: "/etc/edgepod/tunnel-token"}
          # The probes use a unix socket: they need no network, and can reach no other pod's process.
          # Each one starts a process, so they are rare. The first passes as soon as the pod is ready.
          startupProbe:
            exec: {command: [edgepod, probe, live]}
            periodSeconds: 2
            timeoutSeconds: 30
            failureThreshold: 30
          livenessProbe:
            exec: {command: [edgepod, probe, live]}
            periodSeconds: 60
            timeoutSeconds: 30
            failureThreshold: 2
          readinessProbe:
            exec: {command: [edgepod, probe, ready]}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 2
          resources:
            requests:
              cpu: 20m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: state, mountPath: /run/edgepod}
            - {name: token, mountPath: /etc/edgepod, readOnly: true}
      volumes:
        # Outlives the container, keeps tunnel tokens off the disk, and is gone after a reboot.
        - name: state
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        - name: token
          secret:
            secretName: "cloudflare"
            optional: true
            items:
              - {key: "CLOUDFLARE_API_TOKEN", path: token}
              - {key: TUNNEL_TOKEN, path: tunnel-token}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: "cloudflare"
  labels:
    app.kubernetes.io/name: edgepod
    app.kubernetes.io/version: "0.2.0"
  annotations:
    ingressclass.kubernetes.io/is-default-class: "false"
spec:
  controller: cloudflare.unmango.dev/ingress-controller
---
# Made by `make generate`. Do not edit.
