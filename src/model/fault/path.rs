//! What can be wrong on a request's way, as `doctor` finds by trying it.

use crate::model::child::{Child, ChildState};
use crate::model::fault::WayOut;
use crate::model::hostname::Host;
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;

/// How Go and rustls say that a certificate is out of its time.
const SIGNS_OF_A_WRONG_CLOCK: [&str; 3] = [
    "has expired or is not yet valid",
    "certificate not valid yet",
    "certificate expired",
];

#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum PathFault {
    // Nodes and pods.
    #[error(
        "node {node} does not answer, and nor does what runs on it; check its power and its network"
    )]
    NodeDown { node: String },

    #[error("the clock of {machine} is wrong: {evidence}; set it, and turn on NTP")]
    ClockWrong { machine: String, evidence: String },

    #[strum(serialize = "EdgeUnreachable")]
    #[error("pod {pod} cannot reach Cloudflare, which visitors see as error 1033: {way_out}")]
    UplinkDown { pod: String, way_out: WayOut },

    #[strum(serialize = "EdgeUnreachable")]
    #[error(
        "{child}, which visitors see as error 1033; mend the node's uplink, or let it out to port 7844"
    )]
    UplinkLost { child: Box<Child> },

    #[error(
        "proxy {pod} is kept off its tunnel: {why}; check the pod network, and NetworkPolicies"
    )]
    ProxyCutOff { pod: String, why: String },

    #[error(
        "{child}{}; see the lines of Envoy in that pod's log",
        last_error(child)
    )]
    EnvoyDown { child: Box<Child> },

    #[error(
        "{child}{}; see the lines of cloudflared in that pod's log",
        last_error(child)
    )]
    ConnectorDown { child: Box<Child> },

    #[error(
        "pod {pod} serves other routes on tunnel {tunnel} than the cluster has{}; if that lasts, \
         delete the pod",
        .why.as_ref().map(|why| format!(", and says: {why}")).unwrap_or_default()
    )]
    OutOfDate {
        pod: String,
        tunnel: String,
        why: Option<String>,
    },

    // The hops of one hostname.
    #[error(
        "{host} does not resolve here; if its record is new, wait, since a resolver may remember \
         its absence for half an hour. If it has none, give it a proxied CNAME to its tunnel"
    )]
    NameNotFound { host: Host },

    #[error(
        "Cloudflare answers {host} with error 1016, so no record leads to a tunnel; give it a proxied \
         CNAME to its tunnel"
    )]
    NoRecordAtEdge { host: Host },

    #[error(
        "TLS with Cloudflare fails for {host}: {why}; see the zone's edge certificates, which take \
         some minutes in a new zone"
    )]
    EdgeCertificate { host: Host, why: String },

    #[strum(serialize = "EdgeUnreachable")]
    #[error(
        "Cloudflare answers {host} with error 1033, so its tunnel has no connector; see \
         status.children of the EdgePod, and which tunnel the record leads to"
    )]
    NoConnectorAtEdge { host: Host },

    #[error(
        "through Cloudflare the request gets {outside}, and at Envoy it gets {inside}; look for a \
         pod that has just died or lost its network, another cloudflared on this tunnel, or a rule \
         in Cloudflare's dashboard"
    )]
    LostInTunnel { outside: String, inside: u16 },

    #[strum(serialize = "EnvoyDown")]
    #[error("Envoy in pod {pod} takes no request: {why}; see the lines of Envoy in that pod's log")]
    EnvoyRefuses { pod: String, why: String },

    #[error("Envoy has no route for {url}, though the cluster has; see the Events of its object")]
    RouteMissing { url: String },

    #[error("Envoy is short of memory, and turns requests away; raise resources.limits.memory")]
    Overloaded,

    #[error(
        "{url} answered {status} to a request with no credentials, though it has a guard: {guard}; \
         unpublish it until the cause is found"
    )]
    GuardOpen {
        url: String,
        status: u16,
        guard: String,
    },

    #[error(
        "{url} gets {answer}, since its guard cannot judge the request: {guard}; the pod's log \
         says why"
    )]
    GuardFailing {
        url: String,
        answer: String,
        guard: String,
    },

    #[error("{backend} at {address}, from pod {pod}: {trouble}")]
    Endpoint {
        backend: String,
        address: SocketAddr,
        pod: String,
        trouble: Trouble,
    },

    #[error(
        "{url} gets Envoy's error page: {message} With the chart's log.access, the field `failure` \
         has the cause"
    )]
    BackendFailing { url: String, message: String },

    #[strum(serialize = "BackendFailing")]
    #[error("{url} gets {answer}; see the log of the app")]
    AppFailing { url: String, answer: String },
}

/// What is wrong with one endpoint of a backend.
#[derive(
    Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr, Serialize, Deserialize,
)]
pub enum Trouble {
    #[strum(serialize = "BackendRefuses")]
    #[error(
        "it refuses connections; see whether the app runs, listens on the Service's targetPort, and \
         not only on 127.0.0.1"
    )]
    Refuses,

    #[strum(serialize = "BackendUnreachable")]
    #[error("no connection is made ({0}); check its node, the pod network and NetworkPolicies")]
    Unreachable(String),

    #[strum(serialize = "BackendHangs")]
    #[error("it takes connections and answers no request; restart the app")]
    Hangs,

    #[strum(serialize = "BackendSpeaksTls")]
    #[error(
        "it speaks TLS, and is sent plain HTTP; set appProtocol: https on the Service's port, as \
         docs/https-backend.md shows"
    )]
    SpeaksTls,

    #[strum(serialize = "BackendSpeaksPlainHttp")]
    #[error(
        "it speaks plain HTTP, and is dialled with TLS; remove the annotation, appProtocol or \
         BackendTLSPolicy that asks for TLS"
    )]
    SpeaksPlainHttp,

    #[strum(serialize = "BackendCertificate")]
    #[error(
        "its certificate is not from a trusted CA; name its CA, as docs/https-backend.md shows"
    )]
    UnknownIssuer,

    #[strum(serialize = "BackendCertificate")]
    #[error(
        "asked for {0}, it shows a certificate without the name that is demanded; correct the name in \
         its policy, as docs/https-backend.md shows"
    )]
    OtherName(String),

    #[strum(serialize = "BackendCertificate")]
    #[error("its certificate has expired; renew it")]
    Expired,

    #[strum(serialize = "BackendFailing")]
    #[error("it gives no HTTP answer ({0}); check the port, and the protocol that it speaks")]
    Garbles(String),
}

impl PathFault {
    /// For a child that is not running.
    pub fn of_child(child: &Child) -> Self {
        let child = Box::new(child.clone());
        let machine = format!("the node of pod {}", child.pod);
        let error = child.last_error.as_deref().unwrap_or_default();
        match child.state {
            _ if child.is_envoy() => Self::EnvoyDown { child },
            ChildState::NoUplink => Self::UplinkLost { child },
            ChildState::Disconnected => {
                Self::of_clock(&machine, error).unwrap_or(Self::ConnectorDown { child })
            }
            _ => Self::ConnectorDown { child },
        }
    }

    /// Cloudflare's certificates are never out of their time, so such an error blames the clock.
    pub fn of_clock(machine: &str, error: &str) -> Option<Self> {
        let shows_it = SIGNS_OF_A_WRONG_CLOCK
            .iter()
            .any(|sign| error.contains(sign));
        shows_it.then(|| Self::ClockWrong {
            machine: machine.into(),
            evidence: error.into(),
        })
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::Endpoint { trouble, .. } => trouble.into(),
            _ => self.into(),
        }
    }
}

fn last_error(child: &Child) -> String {
    match &child.last_error {
        Some(error) if child.state != ChildState::Hung => format!(": {error}"),
        _ => String::new(),
    }
}
