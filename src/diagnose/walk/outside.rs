//! The hops before Envoy: DNS, Cloudflare's edge and the connector.

use super::tried::{Tried, not_reached};
use crate::diagnose::finding::Finding;
use crate::diagnose::row::Hop;
use crate::diagnose::visit::Reach;
use crate::inspection::answer::{Answer, NO_ORIGIN, Reply};
use crate::model::fault::PathFault;

impl Tried<'_> {
    pub fn dns(&self) -> Finding {
        let host = self.attempt.target.host.clone();
        let Some(visit) = &self.attempt.visit else {
            return Finding::Unknown("time ran out".into());
        };
        let answer = self.outside().and_then(Reply::answer);
        let fault = match (&visit.reach, visit.resolved) {
            (Reach::NoSuchName, _) => PathFault::NameNotFound { host },
            _ if answer.is_some_and(|answer| answer.lacks_record) => {
                PathFault::NoRecordAtEdge { host }
            }
            (_, Some(address)) => return Finding::Ok(format!("it resolves to {}", address.ip())),
            (Reach::NoResolver(why), _) => {
                return Finding::Unknown(format!("this machine's resolver fails: {why}"));
            }
            _ if self.through_tunnel().is_some() => {
                return Finding::Ok("Cloudflare leads it to a tunnel".into());
            }
            _ => return Finding::Unknown("--visit-at takes the place of DNS".into()),
        };
        // Whoever has turned the record off may not want one.
        match self.row.dns {
            Hop::Unmanaged => Finding::Warning(fault.into()),
            _ => Finding::failed(fault),
        }
    }

    pub fn edge(&self) -> Finding {
        let reach = self.attempt.visit.as_ref().map(|visit| &visit.reach);
        match reach {
            None | Some(Reach::NoSuchName | Reach::NoResolver(_)) => not_reached(),
            Some(Reach::NoConnection(why)) => {
                Finding::Unknown(format!("this machine cannot connect to {why}"))
            }
            Some(Reach::NoHandshake(why)) if !self.resolves_to_lan() => {
                let host = self.attempt.target.host.clone();
                let of_clock = PathFault::of_clock("this machine", why);
                let why = why.clone();
                Finding::failed(of_clock.unwrap_or(PathFault::EdgeCertificate { host, why }))
            }
            Some(Reach::Handshake | Reach::Request(_)) if self.has_met_cloudflare() => {
                Finding::Ok("Cloudflare shows a valid certificate".into())
            }
            Some(_) => Finding::Unknown(
                "here the name leads to a server that is not Cloudflare; see --visit-at".into(),
            ),
        }
    }

    pub fn connector(&self) -> Finding {
        let tunnel = self.attempt.target.tunnel.as_deref().unwrap_or_default();
        let connectors = self.children().filter(|child| child.connects(tunnel));
        let (connected, others): (Vec<_>, Vec<_>) =
            connectors.partition(|child| child.is_running());
        let outside = self.outside();
        let answer = outside.and_then(Reply::answer);
        let carried = self
            .through_tunnel()
            .filter(|answer| answer.status != 502 || answer.failure.is_some());
        if let (None, Some(child)) = (connected.first(), others.first()) {
            let fault = PathFault::of_child(child);
            return match carried {
                // A pod that could not be asked has done the work.
                Some(_) => Finding::Warning(fault.into()),
                None => Finding::failed(fault),
            };
        }
        if answer.is_some_and(|answer| answer.status == NO_ORIGIN && !answer.lacks_record) {
            let host = self.attempt.target.host.clone();
            return Finding::failed(PathFault::NoConnectorAtEdge { host });
        }
        if let Some(inside) = self.inside_answers().next()
            && let Some(outside) = outside.filter(|outside| self.is_lost(outside, inside))
        {
            return Finding::failed(PathFault::LostInTunnel {
                outside: outside.to_string(),
                inside: inside.status,
            });
        }
        if let (Some(outside), Some(inside)) = (carried, self.inside_answers().next())
            && self.attempt.expected.guards.is_empty()
            && (300..500).contains(&outside.status)
            && outside.status / 100 != inside.status / 100
        {
            return Finding::Unknown(format!(
                "through Cloudflare the request gets {}, and at Envoy it gets {}; a rule in \
                 Cloudflare's dashboard may answer in the tunnel's place",
                outside.status, inside.status
            ));
        }
        match (carried, connected.first()) {
            (Some(answer), _) => {
                let time = answer.milliseconds;
                Finding::Ok(format!("the tunnel carried a request in {time}ms"))
            }
            (_, Some(child)) => Finding::Ok(child.to_string()),
            _ => not_reached(),
        }
    }

    /// Whether a request fares worse through Cloudflare than the same one does at Envoy.
    fn is_lost(&self, outside: &Reply, inside: &Answer) -> bool {
        let expected = &self.attempt.expected;
        // Another guard may let one of the two through, and not the other.
        let is_alike = expected.guards.is_empty() || expected.needs_credentials;
        let has_failed = match outside.answer() {
            None => true,
            Some(answer) if answer.failure.is_some() || answer.lacks_record => false,
            Some(answer) => answer.status >= 500 || answer.status == 404 && inside.status != 404,
        };
        is_alike && has_failed && inside.status < 500
    }
}
