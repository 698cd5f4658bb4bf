//! What can be wrong with an install, as `status` and `doctor` find it.

use super::Fault;
use crate::model::{Key, Source, dns::Zone, hostname::Host};
use serde::{Deserialize, Serialize};

/// The label with which a namespace chooses its Pod Security level.
pub const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";

const OPEN_THE_FIREWALL: &str = "let the node out to port 7844, by UDP or TCP";

#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum DiagnosisFault {
    // The cluster.
    #[error("{why}")]
    ApiServerUnreachable { why: String },

    #[strum(serialize = "ClusterUnreadable")]
    #[error("{why}")]
    CannotList { why: String },

    #[strum(serialize = "ClusterUnreadable")]
    #[error("the API server does not answer this check: {why}")]
    CheckUnanswered { why: String },

    #[error(
        "the checks did not end in {seconds} s; see whether the API server is slow, or raise --timeout"
    )]
    OutOfTime { seconds: u64 },

    #[error(
        "the CRD of {kind} is not installed; run `edgepod crds | kubectl apply --server-side -f -`"
    )]
    MissingCrd { kind: String },

    #[error("{account} may not {verb} {resource}; apply the chart's roles and bindings again")]
    MissingRight {
        account: String,
        verb: &'static str,
        resource: String,
    },

    #[error(
        "namespace {namespace} does not admit a pod on the host network; run `kubectl label \
         --overwrite namespace {namespace} {POD_SECURITY_LABEL}=privileged`"
    )]
    PodSecurity { namespace: String },

    // edgepod's pods.
    #[strum(serialize = "NotRunning")]
    #[error(
        "no edgepod leads in namespace {namespace}; see `kubectl -n {namespace} describe \
         deployment edgepod`, and its log"
    )]
    NoLeader { namespace: String },

    #[strum(serialize = "NotRunning")]
    #[error("no edgepod leads in namespace {namespace}; {pod}")]
    NoLeaderForUnreadyPod {
        namespace: String,
        pod: Box<UnreadyPod>,
    },

    #[strum(serialize = "NotRunning")]
    #[error("no edgepod answers in this pod: {why}; it has died or hangs, so see its log")]
    NoAnswerInPod { why: String },

    #[error("{pod}")]
    NotReady { pod: UnreadyPod },

    #[error("only {node} has a ready edge pod; {why}")]
    OneWayIn { node: String, why: Box<NoSpare> },

    // Cloudflare.
    #[error("{why}")]
    InvalidSetting { why: String },

    #[error(
        "the token sees no zone for {host}; add the zone to the token, with Zone / Zone / Read, \
         or correct the hostname"
    )]
    NoZone { host: Host },

    #[error("zone {zone} is not active; give its registrar Cloudflare's name servers")]
    ZoneNotActive { zone: String },

    #[error(
        "no cloudflared of tunnel {tunnel} is connected, which visitors see as error 1033: {way_out}"
    )]
    EdgeUnreachable { tunnel: Key, way_out: WayOut },

    #[error(
        "tunnel {tunnel} has {} connectors, and this cluster runs {expected}: {}. Any of them gets \
         any request; stop the other cloudflared, or change the tunnel's secret",
        .connected.len(),
        .connected.join(", ")
    )]
    ForeignConnector {
        tunnel: Key,
        connected: Vec<String>,
        expected: usize,
    },

    #[error("{host} has no record; edgepod makes it again at its next resync")]
    RecordMissing { host: Host },

    #[error(
        "{host} leads to {content}, not to tunnel {tunnel}; delete that record, or take it over"
    )]
    RecordRepointed {
        host: Host,
        content: String,
        tunnel: Key,
    },

    #[error(
        "{host} is not proxied, so it cannot reach a tunnel; see DnsRecord {record}, and the \
         tunnel's dns.proxied"
    )]
    NotProxied { host: Host, record: Key },

    #[error(
        "Cloudflare's free certificate does not cover {host}, so TLS fails; use a name directly \
         under {zone}, or order an advanced certificate"
    )]
    HostnameTooDeep { host: Host, zone: String },

    // The hops of one hostname.
    #[error("no Ingress, route, Service or tunnel has {host}; publish it, or check its spelling")]
    NotPublished { host: Host },

    #[strum(serialize = "NotPublished")]
    #[error("{object} has {host}, and edgepod does not serve it: {why}")]
    NotServed {
        object: Source,
        host: Host,
        why: NotOurs,
    },

    #[error("no IngressClass has the name that it gives: {why}")]
    UnknownClass { why: NotOurs },

    #[strum(serialize = "Pending")]
    #[error("{object} has no status yet; see whether edgepod runs")]
    NoStatus { object: Source },

    #[strum(serialize = "Pending")]
    #[error("{host} is closed until it has its Access application")]
    NoApplication { host: Host },

    #[strum(serialize = "Pending")]
    #[error("tunnel {tunnel} has no port yet")]
    NoPort { tunnel: Key },

    #[error("no cloudflared of tunnel {tunnel} is connected; `edgepod doctor` looks for the cause")]
    NotConnected { tunnel: Key },

    #[error(
        "Service {service} has no ready endpoint for port {port}; check its selector, and that its \
         pods are ready"
    )]
    NoEndpoints { service: Key, port: u16 },

    // Each of the rest adds to another fault, and has that fault's reason.
    #[error("{object}: {fault}")]
    OnObject { object: Source, fault: Box<Fault> },

    #[error("in the pod, {fault}")]
    InPod { fault: Box<Fault> },

    /// The caller gave no API token, and the pod's cannot take its place.
    #[error("{fault}; {why}")]
    NoTokenToBorrow { fault: Box<Fault>, why: NoPodToken },

    /// A hostname needs an advanced certificate, and the zone's certificates cannot be listed.
    #[error("{fault}. If it has one, this check cannot tell: {obstacle}")]
    CertificateUnknown {
        fault: Box<Fault>,
        obstacle: Box<Fault>,
    },
}

impl DiagnosisFault {
    /// Puts an object's name before its fault.
    pub fn on_object(object: &Source, fault: Fault) -> Fault {
        Fault::from(Self::OnObject {
            object: object.clone(),
            fault: Box::new(fault),
        })
    }

    /// `obstacle` is why the zone's certificates cannot be listed.
    pub fn too_deep(host: &Host, zone: &Zone, obstacle: Option<Fault>) -> Fault {
        let fault = Fault::from(Self::HostnameTooDeep {
            host: host.clone(),
            zone: zone.name.clone(),
        });
        match obstacle {
            None => fault,
            Some(obstacle) => Fault::from(Self::CertificateUnknown {
                fault: Box::new(fault),
                obstacle: Box::new(obstacle),
            }),
        }
    }

    pub fn reason(&self) -> &str {
        match self {
            Self::OnObject { fault, .. }
            | Self::InPod { fault }
            | Self::NoTokenToBorrow { fault, .. }
            | Self::CertificateUnknown { fault, .. } => fault.reason(),
            _ => self.into(),
        }
    }
}

/// Why an object is not edgepod's to serve.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NotOurs {
    #[error("it has no class; set its ingressClassName to {ours}")]
    NoClass { ours: String },
    #[error("its class is {class}; set its ingressClassName to {ours}")]
    OtherClass { class: String, ours: String },
    #[error("no IngressClass is edgepod's; apply the chart again")]
    NoClassOfOurs,
    #[error("no Gateway of edgepod's class is among its parents; correct its parentRefs")]
    OtherParents,
}

/// An edge pod that is not ready, and what keeps it from being so.
#[derive(Clone, Debug, thiserror::Error)]
pub enum UnreadyPod {
    #[error("pod {name} is not ready: {why}")]
    Unscheduled { name: String, why: String },
    #[error("pod {name} on {node} is not ready: {why}")]
    OnNode {
        name: String,
        node: String,
        why: String,
    },
}

/// Why no second node has a ready edge pod.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NoSpare {
    #[error(transparent)]
    Unready(UnreadyPod),
    #[error("import the image {image} on {}", .nodes.join(" or "))]
    NoImage { image: String, nodes: Vec<String> },
    #[error("the spare is yet to be made; if that lasts, see the edge pod's log")]
    NotMadeYet,
    #[error("the other nodes are cordoned, unreachable or tainted")]
    NoUsableNode,
}

/// What came of dialling Cloudflare's edge as cloudflared does.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum WayOut {
    #[error("see status.children of the EdgePod, and {OPEN_THE_FIREWALL}")]
    Untried,
    #[error("{edge} does not resolve; mend the node's uplink, or its DNS")]
    Unresolved { edge: String },
    #[error("{edge} does not answer; mend the node's uplink, or {OPEN_THE_FIREWALL}")]
    Silent { edge: String },
    #[error("{edge} answers")]
    Open { edge: String },
}

/// Why the API token that the edge pod is given cannot be had.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NoPodToken {
    #[error("no Deployment edgepod names a Secret")]
    NoDeployment,
    #[error("Deployment {deployment} names no Secret")]
    NoSecretNamed { deployment: Key },
    #[error("the pod's Secret {secret} cannot be read: {why}")]
    Unreadable { secret: Key, why: String },
    #[error("the pod needs it in Secret {secret}, under the key {entry}")]
    Missing { secret: Key, entry: String },
}
