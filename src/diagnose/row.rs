//! One line of `edgepod status`: a hostname, and the state of each hop on a request's way to it.

use crate::model::{Fault, Key, Source, hostname::Host};
use serde::{Serialize, Serializer};
use std::collections::BTreeSet;

/// The objects that have a part in one hostname.
pub(super) type Objects<'a> = BTreeSet<&'a Source>;

#[derive(Serialize)]
pub struct Row {
    pub hostname: Host,
    #[serde(serialize_with = "tunnel_as_text")]
    pub tunnel: Option<Key>,
    pub objects: Vec<String>,
    pub dns: Hop,
    pub access: Hop,
    pub connections: Hop,
    pub listener: Hop,
    pub route: Hop,
    pub endpoints: Hop,
    #[serde(skip_serializing_if = "Recorded::is_empty")]
    pub recorded: Recorded,
}

/// When the hops that are read from a status were written there. The others follow from the objects
/// as they are now.
#[derive(Default, Serialize)]
pub struct Recorded {
    pub dns: Option<String>,
    pub connections: Option<String>,
}

impl Recorded {
    fn is_empty(&self) -> bool {
        self.dns.is_none() && self.connections.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum HopName {
    Dns,
    Access,
    Connections,
    Listener,
    Route,
    Endpoints,
}

/// The state of one hop. Every state but `Broken` is a good one.
#[derive(Clone, Debug, PartialEq)]
pub enum Hop {
    NotApplicable,
    Ok,
    /// The number of connections, or of endpoints.
    Count(usize),
    /// The hostname's DNS is left to someone else.
    Unmanaged,
    /// The record is made by hand, and edgepod cannot see whether it is there.
    ByHand(Fault),
    /// A Cloudflare load balancer stands in for the hostname's record.
    Balanced,
    /// The hostname is served on the LAN alone.
    Lan,
    /// A hand-written tunnel rule does the routing.
    Rule,
    /// A Gateway listens for the hostname, and no route is attached.
    NoRoute,
    /// The backends lie outside the cluster, so they have no endpoints to count.
    External,
    Broken(Fault),
}

impl Row {
    /// A row to which no hop applies.
    pub(super) fn blank(hostname: &Host, tunnel: Option<&Key>, objects: &Objects) -> Self {
        Self {
            hostname: hostname.clone(),
            tunnel: tunnel.cloned(),
            objects: objects.iter().map(ToString::to_string).collect(),
            dns: Hop::NotApplicable,
            access: Hop::NotApplicable,
            connections: Hop::NotApplicable,
            listener: Hop::NotApplicable,
            route: Hop::NotApplicable,
            endpoints: Hop::NotApplicable,
            recorded: Recorded::default(),
        }
    }

    /// The hops, in the order in which a request meets them.
    pub fn hops(&self) -> [(HopName, &Hop); 6] {
        [
            (HopName::Dns, &self.dns),
            (HopName::Access, &self.access),
            (HopName::Connections, &self.connections),
            (HopName::Listener, &self.listener),
            (HopName::Route, &self.route),
            (HopName::Endpoints, &self.endpoints),
        ]
    }

    /// The hops that are broken, in the same order.
    pub fn faults(&self) -> impl Iterator<Item = (HopName, &Fault)> {
        self.hops()
            .into_iter()
            .filter_map(|(name, hop)| Some((name, hop.fault()?)))
    }

    /// Whether the hostname has a record for edgepod to keep. A rule for every host never has one.
    pub(super) fn has_managed_dns(&self) -> bool {
        !self.hostname.is_any() && !matches!(self.dns, Hop::NotApplicable | Hop::Unmanaged)
    }
}

impl Hop {
    pub(super) fn broken(fault: impl Into<Fault>) -> Self {
        Self::Broken(fault.into())
    }

    pub fn is_good(&self) -> bool {
        self.fault().is_none()
    }

    pub fn fault(&self) -> Option<&Fault> {
        match self {
            Self::Broken(fault) => Some(fault),
            _ => None,
        }
    }

    /// What a person must see to, since edgepod cannot.
    pub fn chore(&self) -> Option<&Fault> {
        match self {
            Self::ByHand(fault) => Some(fault),
            _ => None,
        }
    }

    /// What the table shows: a word, a count or, for a broken hop, its reason.
    pub fn state(&self) -> String {
        match self {
            Self::NotApplicable => "-".into(),
            Self::Ok => "ok".into(),
            Self::Count(count) => count.to_string(),
            Self::Unmanaged => "unmanaged".into(),
            Self::ByHand(_) => "unknown".into(),
            Self::Balanced => "balanced".into(),
            Self::Lan => "LAN".into(),
            Self::Rule => "rule".into(),
            Self::NoRoute => "none".into(),
            Self::External => "external".into(),
            Self::Broken(fault) => fault.reason().into(),
        }
    }
}

/// A hop as `status --output json` prints it.
#[derive(Serialize)]
struct PrintedHop {
    ok: bool,
    state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
}

impl Serialize for Hop {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let printed = PrintedHop {
            ok: self.is_good(),
            state: self.state(),
            message: self.fault().or(self.chore()).map(Fault::message),
        };
        printed.serialize(serializer)
    }
}

fn tunnel_as_text<S: Serializer>(tunnel: &Option<Key>, serializer: S) -> Result<S::Ok, S::Error> {
    tunnel.as_ref().map(Key::to_string).serialize(serializer)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Kind;
    use serde_json::json;

    #[test]
    fn a_row_prints_as_released() {
        let host = Host::parse(Some("app.example.com")).unwrap();
        let tunnel = Key::new("edgepod-system", "default");
        let ingress = Key::new("shop", "app").of(Kind::Ingress);
        let row = Row {
            dns: Hop::Unmanaged,
            connections: Hop::Count(4),
            listener: Hop::Ok,
            route: Hop::NoRoute,
            endpoints: Hop::broken(Fault::stored("NoEndpoints", "none is ready")),
            ..Row::blank(&host, Some(&tunnel), &Objects::from([&ingress]))
        };
        let expected = json!({
            "hostname": "app.example.com",
            "tunnel": "edgepod-system/default",
            "objects": ["Ingress shop/app"],
            "dns": {"ok": true, "state": "unmanaged"},
            "access": {"ok": true, "state": "-"},
            "connections": {"ok": true, "state": "4"},
            "listener": {"ok": true, "state": "ok"},
            "route": {"ok": true, "state": "none"},
            "endpoints": {"ok": false, "state": "NoEndpoints", "message": "none is ready"},
        });
        assert_eq!(json!(row), expected);
    }
}
