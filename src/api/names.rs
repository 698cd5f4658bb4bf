//! Controller names, finalizers, labels and annotations. Users' manifests depend on all of them.

pub use crate::model::annotations::{LAN, PUBLISH_HTTPS};

pub const GROUP: &str = "cloudflare.unmango.dev";
pub const INGRESS_CONTROLLER: &str = "cloudflare.unmango.dev/ingress-controller";
pub const GATEWAY_CONTROLLER: &str = "cloudflare.unmango.dev/gateway-controller";
pub const LOAD_BALANCER_CLASS: &str = "cloudflare.unmango.dev/tunnel";
/// The condition that says whether another API's object answers at its hostnames.
pub const PUBLISHED: &str = "cloudflare.unmango.dev/Published";

/// The CloudflareTunnel, in edgepod's namespace, that is used unless another is asked for.
pub const DEFAULT_TUNNEL: &str = "default";
/// The CloudflareTunnel of the rescue path, and its CloudflareAccessPolicy.
pub const RESCUE: &str = "rescue";
/// The EdgePod, in edgepod's namespace, that describes the install.
pub const INSTALL: &str = "edgepod";
/// Followed by a number, it names a Secret that holds a part of the ledger of hostnames' owners.
pub const LEDGER_PREFIX: &str = "edgepod-ledger-";

/// The ServiceAccount that the chart makes.
pub const SERVICE_ACCOUNT: &str = "edgepod";
/// The chart makes this role. It is bound in a namespace only while edgepod has work there.
pub const TENANT_ROLE: &str = "edgepod-tenant";

pub const TUNNEL_FINALIZER: &str = "cloudflaretunnel.cloudflare.unmango.dev/finalizer";
pub const CLOUDFLARED_FINALIZER: &str = "cloudflared.unmango.dev/finalizer";
pub const DNS_RECORD_FINALIZER: &str = "dnsrecord.cloudflare.unmango.dev/finalizer";
pub const ACCESS_FINALIZER: &str = "cloudflareaccesspolicy.cloudflare.unmango.dev/finalizer";
pub const BALANCER_FINALIZER: &str = "cloudflareloadbalancer.cloudflare.unmango.dev/finalizer";

pub const APP: &str = "app.kubernetes.io/name";
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const COMPONENT: &str = "app.kubernetes.io/component";
/// edgepod's name as a field manager, and in the managed-by label.
pub const MANAGER: &str = "edgepod";
pub const MANAGED_SELECTOR: &str = "app.kubernetes.io/managed-by=edgepod";
/// The chart's pods, and the spare.
pub const EDGE_PODS_SELECTOR: &str =
    "app.kubernetes.io/name=edgepod,app.kubernetes.io/component in (edge,spare)";
/// On the Secrets that keep tunnels' tokens.
pub const TUNNEL_ID_LABEL: &str = "cloudflare.unmango.dev/tunnel-id";
/// On the pods of a Cloudflared.
pub const CLOUDFLARED_LABEL: &str = "cloudflare.unmango.dev/cloudflared";

/// Prefix of the annotations that give an Ingress a tunnel of its own.
pub const INGRESS_PREFIX: &str = "ingress.cloudflare.unmango.dev/";
/// Followed by a TCP listener's name, it gives that listener a public hostname.
pub const TCP_PREFIX: &str = "tcp.tunnel.cloudflare.unmango.dev/";
/// Prefix of the annotations of STRRL's ingress controller, which edgepod reads too.
pub const STRRL_PREFIX: &str = "cloudflare-tunnel-ingress-controller.strrl.dev/";
/// Prefix of the annotations below.
pub const PREFIX: &str = "cloudflare.unmango.dev/";
/// `"false"` on an Ingress or a route leaves its DNS to someone else.
pub const DNS: &str = "cloudflare.unmango.dev/dns";
/// Lets edgepod replace a record, or an adopted tunnel's rules, that it did not write.
pub const TAKEOVER: &str = "cloudflare.unmango.dev/takeover";
/// `"true"`, or this cluster's weight: the short form of a CloudflareLoadBalancer.
pub const LOAD_BALANCER: &str = "cloudflare.unmango.dev/load-balancer";
/// `required`: the object is not served without a CloudflareAccessPolicy.
pub const ACCESS: &str = "cloudflare.unmango.dev/access";
/// Written by `edgepod migrate` on an HTTPRoute: the IngressRoute that it was made from.
pub const CONVERTED_FROM: &str = "cloudflare.unmango.dev/converted-from";
/// Lists the annotations and guards of other controllers that edgepod is not to read.
pub const IGNORE: &str = "cloudflare.unmango.dev/ignore";
/// On a Service: its pods are those of this service of a Consul mesh.
pub const CONSUL_SERVICE: &str = "cloudflare.unmango.dev/consul-service";
/// On such a Service: the port of its pods' sidecars.
pub const CONSUL_PORT: &str = "cloudflare.unmango.dev/consul-port";
/// On a CloudflareTunnel: other namespaces' Services may use it.
pub const SHARED: &str = "cloudflare.unmango.dev/shared";
/// On the EdgePod: lets one held set of deletions go ahead.
pub const APPROVE_DELETIONS: &str = "cloudflare.unmango.dev/approve-deletions";
/// On the EdgePod, set by `edgepod uninstall`: the controller serves and changes nothing.
pub const UNINSTALLED: &str = "cloudflare.unmango.dev/uninstalled";
/// Written by edgepod on a generated DnsRecord: the Gateway that has the hostname, or `Ingress`.
pub const SERVED_BY: &str = "cloudflare.unmango.dev/served-by";
/// Written by edgepod: a digest of what it last applied.
pub const DIGEST: &str = "cloudflare.unmango.dev/digest";
/// On another controller's IngressClass: where the Service is that may follow it in every namespace.
pub const CONTROLLER_NAMESPACE: &str = "cloudflare.unmango.dev/controller-namespace";
/// Kubernetes' label on an EndpointSlice.
pub const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";
/// The condition of a CloudflareTunnel that speaks of its records.
pub const DNS_READY: &str = "DnsReady";
