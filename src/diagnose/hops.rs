//! The state of each hop on a hostname's way from DNS to its endpoints, by what the cluster says.

use super::PORT_REASONS;
use super::children;
use super::row::{Hop, HopName, Objects, Recorded};
use crate::api::condition::{self, Condition, READY};
use crate::api::tunnel::TunnelStatus;
use crate::controller::View;
use crate::model::child::Child;
use crate::model::fault::{DiagnosisFault, RECORD_BY_HAND, TokenFault};
use crate::model::route::Route;
use crate::model::upstream::ServicePort;
use crate::model::{Fault, Key, Kind, Source, hostname::Host};
use crate::translate::naming::record_key;
use crate::translate::report::published::{Login, Published};
use crate::translate::unready;
use std::collections::{BTreeMap, BTreeSet};

/// A view of the cluster, indexed so that each row costs only what its own objects hold.
pub(super) struct Hops<'a> {
    view: &'a View,
    faults: BTreeMap<&'a Source, Vec<&'a Fault>>,
    /// What each object leads to, at each of its hostnames.
    backends: BTreeMap<(&'a Source, &'a Host), Vec<&'a ServicePort>>,
}

/// The routes of every listener, wherever it is served.
pub(super) fn served_routes(view: &View) -> impl Iterator<Item = &Route> {
    let listeners = view.whole.listeners.values();
    listeners.flat_map(|listener| &listener.routes)
}

impl<'a> Hops<'a> {
    pub fn new(view: &'a View) -> Self {
        Self {
            view,
            faults: faults_by_object(view),
            backends: backends_by_object_and_host(view),
        }
    }

    pub fn dns(&self, host: &Host, tunnel: &Key, objects: &Objects) -> Hop {
        if self.has_ready_balancer(host) {
            return Hop::Balanced;
        }
        let key = record_key(tunnel, host);
        let Some(record) = self.view.snapshot.dns_records.get(&key) else {
            return match self.fault_at(HopName::Dns, host, objects) {
                Some(fault) => Hop::Broken(fault),
                None => Hop::Unmanaged,
            };
        };
        let conditions = record.status.as_ref().map(|status| &*status.conditions);
        match why_not_ready(&key.of(Kind::DnsRecord), conditions.unwrap_or_default()) {
            Some(fault) if fault.reason() == RECORD_BY_HAND => Hop::ByHand(fault),
            Some(fault) => Hop::Broken(fault),
            None => Hop::Ok,
        }
    }

    fn has_ready_balancer(&self, host: &Host) -> bool {
        self.view.snapshot.load_balancers.values().any(|balancer| {
            let Some(status) = &balancer.status else {
                return false;
            };
            condition::is_ready(&status.conditions)
                && Host::parse(Some(&balancer.spec.hostname)).as_ref() == Ok(host)
        })
    }

    pub fn access(&self, host: &Host, parts: &[&Published], objects: &Objects) -> Hop {
        let is_closed = parts.iter().any(|part| part.login == Login::Awaited);
        let is_guarded = parts.iter().any(|part| part.login == Login::InForce);
        if is_closed {
            Hop::Broken(self.why_closed(host, objects))
        } else if is_guarded {
            Hop::Ok
        } else {
            Hop::NotApplicable
        }
    }

    fn why_closed(&self, host: &Host, objects: &Objects) -> Fault {
        if let Some(fault) = self.fault_at(HopName::Access, host, objects) {
            return fault;
        }
        for (key, plan) in &self.view.translation.access {
            if !plan.hosts.contains_key(host) {
                continue;
            }
            let policy = key.of(Kind::CloudflareAccessPolicy);
            let conditions = plan
                .object
                .status
                .as_ref()
                .map(|status| &*status.conditions);
            if let Some(fault) = why_not_ready(&policy, conditions.unwrap_or_default()) {
                return fault;
            }
        }
        DiagnosisFault::NoApplication { host: host.clone() }.into()
    }

    pub fn connections(&self, tunnel: &Key) -> Hop {
        if let Some(child) = self
            .best_connector(tunnel)
            .filter(|child| !child.is_running())
        {
            let fault = self.tunnel_fault(tunnel);
            return Hop::Broken(fault.unwrap_or_else(|| children::recorded_fault(child)));
        }
        let status = self.tunnel_status(tunnel);
        let count = status.map(|status| status.seen.live());
        if let Some(count @ 1..) = count {
            return Hop::Count(count as usize);
        }
        match self.tunnel_fault(tunnel) {
            Some(fault) => Hop::Broken(fault),
            None => Hop::broken(DiagnosisFault::NotConnected {
                tunnel: tunnel.clone(),
            }),
        }
    }

    fn best_connector(&self, tunnel: &Key) -> Option<&Child> {
        let tunnel = tunnel.to_string();
        let connectors = children::recorded(self.view).filter(|child| child.connects(&tunnel));
        connectors.max_by_key(|child| child.is_running())
    }

    pub fn recorded(&self, host: &Host, tunnel: &Key) -> Recorded {
        let since_ready = |conditions: &[Condition]| {
            Some(
                condition::find(conditions, READY)?
                    .last_transition_time
                    .clone(),
            )
        };
        let record = self
            .view
            .snapshot
            .dns_records
            .get(&record_key(tunnel, host));
        let of_child = self.best_connector(tunnel).map(|child| child.since.clone());
        Recorded {
            dns: record.and_then(|record| since_ready(&record.status.as_ref()?.conditions)),
            connections: of_child.or_else(|| since_ready(&self.tunnel_status(tunnel)?.conditions)),
        }
    }

    /// An Envoy that is down in a pod which carries this tunnel.
    fn failed_envoy(&self, tunnel: &Key) -> Option<&Child> {
        let children = || children::recorded(self.view);
        let mut failed = children().filter(|child| child.is_envoy() && !child.is_running());
        failed.find(|envoy| {
            children().any(|child| child.pod == envoy.pod && child.connects(&tunnel.to_string()))
        })
    }

    pub fn listener(&self, host: &Host, tunnel: &Key) -> Hop {
        if let Some(fault) = self.tunnel_fault(tunnel)
            && PORT_REASONS.contains(&fault.reason())
        {
            return Hop::Broken(fault);
        }
        let to_enter = self
            .tunnel_status(tunnel)
            .and_then(|status| status.rules_to_enter.as_ref());
        if let Some(target) = to_enter.and_then(|rules| rules.get(host.as_str())) {
            let (host, target) = (host.clone(), target.clone());
            return Hop::broken(TokenFault::RuleByHand { host, target });
        }
        let plan = self.view.translation.tunnels.get(tunnel);
        if let Some(fault) = plan.and_then(|plan| plan.taken_ports.get(host)) {
            return Hop::Broken(fault.clone());
        }
        if !self.view.whole.listeners.contains_key(&tunnel.to_string()) {
            return Hop::broken(DiagnosisFault::NoPort {
                tunnel: tunnel.clone(),
            });
        }
        match self.failed_envoy(tunnel) {
            Some(envoy) => Hop::Broken(children::recorded_fault(envoy)),
            None => Hop::Ok,
        }
    }

    fn tunnel_status(&self, tunnel: &Key) -> Option<&TunnelStatus> {
        self.view.snapshot.tunnels.get(tunnel)?.status.as_ref()
    }

    fn tunnel_fault(&self, tunnel: &Key) -> Option<Fault> {
        unready(&self.tunnel_status(tunnel)?.conditions)
    }

    pub fn route(&self, host: &Host, objects: &Objects) -> Hop {
        if let Some(fault) = self.fault_at(HopName::Route, host, objects) {
            return Hop::Broken(fault);
        }
        let only_listeners = objects
            .iter()
            .all(|object| matches!(object.kind, Kind::Gateway | Kind::ListenerSet));
        if only_listeners {
            Hop::NoRoute
        } else {
            Hop::Ok
        }
    }

    /// The route hop of a hostname that a tunnel's own rule leads somewhere.
    pub fn hand_written_rule(&self, tunnel: &Key) -> Hop {
        let plan = self.view.translation.tunnels.get(tunnel);
        match plan.and_then(|plan| plan.faults.first()) {
            Some(fault) => Hop::Broken(fault.clone()),
            None => Hop::Rule,
        }
    }

    pub fn endpoints(&self, host: &Host, objects: &Objects) -> Hop {
        if let Some(fault) = self.fault_at(HopName::Endpoints, host, objects) {
            return Hop::Broken(fault);
        }
        let mut backends: BTreeSet<&ServicePort> = BTreeSet::new();
        for object in objects {
            if let Some(found) = self.backends.get(&(*object, host)) {
                backends.extend(found);
            }
        }
        if backends.is_empty() {
            return Hop::NotApplicable;
        }

        let mut total = 0;
        for backend in backends {
            let count = self.view.whole.endpoints.get(backend).map_or(0, Vec::len);
            if count == 0 && !self.is_external(backend) {
                return Hop::broken(DiagnosisFault::NoEndpoints {
                    service: backend.service.clone(),
                    port: backend.port,
                });
            }
            total += count;
        }
        if total == 0 {
            Hop::External
        } else {
            Hop::Count(total)
        }
    }

    /// Whether the backend is an ExternalName, or a host that is no Service at all.
    fn is_external(&self, backend: &ServicePort) -> bool {
        let Some(service) = self.view.snapshot.services.get(&backend.service) else {
            return true;
        };
        let spec = service.spec.as_ref();
        spec.is_some_and(|spec| spec.external_name.is_some())
    }

    /// The first fault of these objects that bears on `host`.
    pub fn any_fault(&self, host: &Host, objects: &Objects) -> Option<Fault> {
        self.first_fault(objects, |fault| bears_on(fault, host))
    }

    /// The first fault of these objects that breaks one hop of `host`.
    fn fault_at(&self, hop: HopName, host: &Host, objects: &Objects) -> Option<Fault> {
        self.first_fault(objects, |fault| {
            hop_broken_by(fault) == hop && bears_on(fault, host)
        })
    }

    fn first_fault(&self, objects: &Objects, is_wanted: impl Fn(&Fault) -> bool) -> Option<Fault> {
        for object in objects {
            let Some(faults) = self.faults.get(*object) else {
                continue;
            };
            if let Some(&fault) = faults.iter().find(|fault| is_wanted(fault)) {
                return Some(DiagnosisFault::on_object(object, fault.clone()));
            }
        }
        None
    }
}

/// A fault that names no hostname is about the whole object, and so about each of its hostnames.
fn bears_on(fault: &Fault, host: &Host) -> bool {
    fault.host().is_none_or(|named| named == host)
}

/// The hop at which an object's fault is shown. Several subjects raise the same reason, so it is
/// the reason that decides.
fn hop_broken_by(fault: &Fault) -> HopName {
    match fault.reason() {
        "HostnameConflict" | "OutsideZone" | "DnsConflict" => HopName::Dns,
        "AccessRequired" | "AccessNotReady" => HopName::Access,
        "BackendNotFound" | "IntentionDenies" => HopName::Endpoints,
        _ => HopName::Route,
    }
}

/// A DnsRecord's fault is also raised on the objects that asked for the record. Those copies are
/// left out, since the DNS hop shows the record's own.
fn faults_by_object(view: &View) -> BTreeMap<&Source, Vec<&Fault>> {
    let records = view.snapshot.dns_records.values();
    let record_faults: BTreeSet<Fault> = records
        .filter_map(|record| unready(&record.status.as_ref()?.conditions))
        .collect();

    let mut faults: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (object, fault) in &view.translation.faults {
        if !record_faults.contains(fault) {
            faults.entry(object).or_default().push(fault);
        }
    }
    faults
}

fn backends_by_object_and_host(view: &View) -> BTreeMap<(&Source, &Host), Vec<&ServicePort>> {
    let mut backends: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for route in served_routes(view) {
        let found = backends
            .entry((&route.rule.source, &route.host))
            .or_default();
        found.extend(route.upstreams().map(|upstream| &upstream.target));
    }
    for part in &view.translation.published {
        let found = backends.entry((&part.source, &part.host)).or_default();
        found.extend(&part.streams);
    }
    backends
}

/// Why an object is not ready. Unlike `unready`, it counts waiting as a fault.
fn why_not_ready(object: &Source, conditions: &[Condition]) -> Option<Fault> {
    let Some(ready) = condition::find(conditions, READY) else {
        let object = object.clone();
        return Some(DiagnosisFault::NoStatus { object }.into());
    };
    if ready.is_true() {
        return None;
    }
    let fault = Fault::stored(&ready.reason, &ready.message);
    Some(DiagnosisFault::on_object(object, fault))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_that_waits_is_not_ready() {
        let record = Key::new("shop", "app").of(Kind::DnsRecord);
        let waiting = Fault::stored("Pending", "its tunnel has no id");
        let cases = [
            (vec![Condition::unless(READY, None)], None),
            (
                vec![Condition::unless(READY, Some(&waiting))],
                Some("DnsRecord shop/app: its tunnel has no id"),
            ),
            (
                vec![],
                Some("DnsRecord shop/app has no status yet; see whether edgepod runs"),
            ),
        ];
        for (conditions, message) in cases {
            let expected = message.map(|message| Fault::stored("Pending", message));
            assert_eq!(why_not_ready(&record, &conditions), expected);
        }
    }
}
