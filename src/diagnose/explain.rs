//! Which rule of which object takes one request, and why each of the others does not.

use super::exposure::{Exposure, Table, tunnel_rules};
use super::rows::named_hosts;
use super::unserved;
use crate::check::rules::describe_match;
use crate::model::hostname::Host;
use crate::model::lineup::Step;
use crate::model::trace::{self, Request};
use crate::model::{Fault, Key, Kind, Listener, Origin, Source};
use crate::translate::Snapshot;
use serde::Serialize;
use std::collections::BTreeSet;

const TAKES_IT: &str = "takes it";
const COMES_LATER: &str = "fits too, and comes later";
/// A route draws one lot out of so many for each request.
const LOTS: f64 = 1_000_000.0;

#[derive(Clone, Copy)]
pub enum Entrance {
    Tunnel,
    Lan,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// Where the request arrives. With none, nothing leads it to edgepod.
    pub entrance: Option<String>,
    /// The rules in the order in which they are tried, and then the objects that have no say.
    pub candidates: Vec<Candidate>,
    pub taken_by: Option<Exposure>,
    /// What is wrong with the object that takes the request, if its rule leads to no backend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

#[derive(Serialize)]
pub struct Candidate {
    pub object: String,
    pub rule: String,
    pub outcome: String,
}

pub struct Explainer<'a> {
    pub table: &'a Table<'a>,
    pub snapshot: &'a Snapshot,
    pub request: &'a Request,
}

impl Explainer<'_> {
    pub fn explain(&self, entrance: Entrance) -> Explanation {
        let mut explanation = Explanation::default();
        let listener = match entrance {
            Entrance::Tunnel => self.pass_tunnel(&mut explanation),
            Entrance::Lan => self.lan_listener(&mut explanation),
        };
        if let Some(listener) = listener {
            self.try_routes(listener, &mut explanation);
        }
        self.add_left_out(listener, &mut explanation);
        explanation
    }

    /// cloudflared's own rules come first. Returns Envoy's listener for the tunnel.
    fn pass_tunnel(&self, explanation: &mut Explanation) -> Option<&Listener> {
        let Request { host, path, .. } = self.request;
        let tunnel = self.tunnel()?;
        explanation.entrance = Some(format!("tunnel {tunnel}"));
        let rules = tunnel_rules(self.table.translation).filter(|(key, _)| *key == tunnel);
        for (_, rule) in rules {
            let is_for_host = Host::parse(Some(&rule.hostname)).is_ok_and(|name| name.covers(host));
            let takes_it = rule.takes(host, path);
            let exposure = self.table.of_tunnel_rule(tunnel, &rule);
            if let Some(exposure) = exposure.as_ref().filter(|_| is_for_host) {
                let outcome = if takes_it {
                    TAKES_IT
                } else {
                    "the path differs"
                };
                explanation.add(&exposure.object, &exposure.path, outcome);
            }
            if !takes_it {
                continue;
            }
            if let Some(status) = rule.service.strip_prefix("http_status:") {
                let object = tunnel.of(Kind::CloudflareTunnel);
                explanation.add(&object, "-", format!("answers {status}"));
                return None;
            }
            explanation.taken_by = exposure;
            break;
        }
        self.table.model.listeners.get(&tunnel.to_string())
    }

    /// DNS leads to the tunnel of the narrowest hostname that covers the request's.
    fn tunnel(&self) -> Option<&Key> {
        let translation = self.table.translation;
        let published = translation
            .published
            .iter()
            .filter(|part| !part.is_lan_only);
        let by_hand = tunnel_rules(translation)
            .filter_map(|(tunnel, rule)| Some((Host::parse(Some(&rule.hostname)).ok()?, tunnel)));
        let (_, tunnel) = published
            .map(|part| (part.host.clone(), &part.tunnel))
            .chain(by_hand)
            .filter(|(name, _)| !name.is_any() && name.covers(&self.request.host))
            .max_by_key(|(name, _)| name.specificity())?;
        Some(tunnel)
    }

    fn lan_listener(&self, explanation: &mut Explanation) -> Option<&Listener> {
        let Request {
            host, is_secure, ..
        } = self.request;
        let fits = |listener: &Listener| {
            let mut chains = listener.chains.iter();
            if !is_secure {
                return listener.chains.is_empty();
            }
            chains.any(|chain| chain.server_name.covers(host) && !chain.is_closed())
        };
        for listener in self.table.model.listeners.values() {
            if let Origin::Pod(port) = listener.origin
                && fits(listener)
            {
                explanation.entrance = Some(format!("port {port} on the LAN"));
                return Some(listener);
            }
        }
        None
    }

    fn try_routes(&self, listener: &Listener, explanation: &mut Explanation) {
        for step in trace::steps(listener, &self.request.host) {
            let rule = &step.route.rule;
            let is_taken = explanation.taken_by.is_some();
            let miss = trace::miss(&step.route, self.request);
            if step.is_fence() {
                if miss.is_none() && !is_taken {
                    let outcome = "takes it: an app could read this spelling as a guarded path";
                    explanation.add(&rule.source, "(fence)", outcome);
                    explanation.taken_by = Some(Exposure {
                        path: "(fence)".into(),
                        ..self.table.of_step(listener, &step)
                    });
                }
                continue;
            }
            let outcome = match (miss, rule.matcher.lots) {
                (Some(miss), _) => miss.to_string(),
                (None, _) if is_taken => COMES_LATER.into(),
                (None, Some(lots)) => {
                    format!("takes {}% of such requests", f64::from(lots) * 100.0 / LOTS)
                }
                (None, None) => {
                    self.take(listener, &step, explanation);
                    TAKES_IT.into()
                }
            };
            explanation.add(&rule.source, &describe_match(&rule.matcher), outcome);
        }
    }

    fn take(&self, listener: &Listener, step: &Step, explanation: &mut Explanation) {
        let rule = &step.route.rule;
        explanation.taken_by = Some(Exposure {
            // It is named as in the list of candidates.
            path: describe_match(&rule.matcher),
            ..self.table.of_step(listener, step)
        });
        if step.route.is_closed || rule.destinations().next().is_none() {
            explanation.fault = self.fault_of(&rule.source).map(describe_fault);
        }
    }

    /// The objects that name the hostname, and have no rule that the request is tried against.
    fn add_left_out(&self, listener: Option<&Listener>, explanation: &mut Explanation) {
        let host = &self.request.host;
        let published = self.table.translation.published.iter();
        let published = published.map(|part| (part.source.clone(), part.host.clone()));
        let naming = named_hosts(self.snapshot).into_iter().chain(published);
        let naming: BTreeSet<Source> = naming
            .filter(|(_, name)| !name.is_any() && name.covers(host))
            .map(|(object, _)| object)
            .collect();
        for object in naming {
            let title = object.to_string();
            let mut listed = explanation.candidates.iter();
            if object.kind != Kind::Gateway && !listed.any(|listed| listed.object == title) {
                explanation.add(&object, "-", self.why_left_out(&object, listener));
            }
        }
    }

    fn why_left_out(&self, object: &Source, listener: Option<&Listener>) -> String {
        if let Some(fault) = self.fault_of(object) {
            return describe_fault(fault);
        }
        let has_route = |listener: &Listener| {
            let mut routes = listener.routes.iter();
            routes.any(|route| route.rule.source == *object)
        };
        if listener.is_some_and(has_route) {
            "a narrower hostname goes before its own".into()
        } else if self.table.model.listeners.values().any(has_route) {
            "it is served only at other entrances".into()
        } else {
            unserved::why(self.snapshot, object).to_string()
        }
    }

    /// A fault that names the hostname says most.
    fn fault_of(&self, object: &Source) -> Option<&Fault> {
        let faults = self.table.translation.faults.iter();
        let of_object = faults
            .filter(|(source, _)| source == object)
            .map(|(_, fault)| fault);
        of_object
            .filter(|fault| {
                fault
                    .host()
                    .is_none_or(|name| name.covers(&self.request.host))
            })
            .max_by_key(|fault| fault.host().is_some())
    }
}

fn describe_fault(fault: &Fault) -> String {
    format!("{}: {fault}", fault.reason())
}

impl Explanation {
    fn add(&mut self, object: &impl ToString, rule: &str, outcome: impl Into<String>) {
        self.candidates.push(Candidate {
            object: object.to_string(),
            rule: rule.into(),
            outcome: outcome.into(),
        });
    }
}
