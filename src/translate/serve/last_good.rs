//! What is served in the place of an object that Envoy does not take. No I/O.
//!
//! The object keeps its last good version, so that a slip in one edit takes nothing down. But an
//! old version must not keep what its object has lost since: a hostname, a ReferenceGrant, or a way
//! past a guard. [`combine`] is the only place that decides this. The data plane calls
//! it, in a proxy too, since only there is it known what Envoy has refused.

use crate::model::chain::Chain;
use crate::model::lineup::by_path_alone;
use crate::model::matcher::Matcher;
use crate::model::route::{Route, Rule};
use crate::model::upstream::Upstream;
use crate::model::weight;
use crate::model::{Listener, Model, Source};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

/// What all last good versions may weigh together. The translation's limit does not see them.
pub const MAX_HELD_ROUTES: usize = 10_000;

/// Why an object is held at its last good version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// It is held for a few pushes while the culprit is sought, and loses nothing by that.
    Suspect,
    /// It is held until someone mends it, so it keeps only what its present version is allowed.
    Rejected,
}

pub type Held = BTreeMap<Source, Hold>;

/// Returns `present`, with the parts of the `held` objects as they were in `accepted`.
///
/// A listener's `logins` and `reserved` hosts never come from `accepted`.
pub fn combine(present: &Model, accepted: &Model, held: &Held) -> Model {
    let too_heavy = too_heavy_to_keep(accepted, held);
    let mut model = present.clone();
    model.listeners.retain(|name, listener| {
        let withheld = withhold_routes(listener, held);
        let hold = held.get(&listener.source);
        let Some(before) = accepted.listeners.get(name) else {
            // A new listener has no last good version.
            return hold.is_none();
        };
        if let Some(hold) = hold {
            restore_listener(listener, before, *hold);
        }
        let restored = last_good_routes(before, &withheld, held, &too_heavy);
        listener.routes.extend(restored);
        let stand_ins = close_newly_guarded_paths(&withheld, &listener.routes, held);
        listener.routes.extend(stand_ins);
        true
    });
    give_up_reassigned_ports(&mut model, present);
    restore_endpoints(&mut model, accepted, held);
    restore_certificates(&mut model, accepted);
    drop_stranded_connectors(&mut model, present);
    model
}

/// The rejected objects whose last good versions do not fit. The lightest are kept first.
pub fn too_heavy_to_keep(accepted: &Model, held: &Held) -> BTreeSet<Source> {
    let mut weights: BTreeMap<&Source, usize> = BTreeMap::new();
    for listener in accepted.listeners.values() {
        for route in &listener.routes {
            let source = &route.rule.source;
            if held.get(source) == Some(&Hold::Rejected) {
                *weights.entry(source).or_default() += weight::of_rule(&route.rule);
            }
        }
    }
    let mut lightest_first = Vec::from_iter(weights);
    lightest_first.sort_by_key(|(_, weight)| *weight);

    let mut too_heavy = BTreeSet::new();
    let mut total = 0;
    for (source, weight) in lightest_first {
        total += weight;
        if total > MAX_HELD_ROUTES {
            too_heavy.insert(source.clone());
        }
    }
    too_heavy
}

/// Takes the present routes of held objects out of the listener, and returns them.
fn withhold_routes(listener: &mut Listener, held: &Held) -> Vec<Route> {
    let is_held = |route: &mut Route| held.contains_key(&route.rule.source);
    let withheld: Vec<Route> = listener.routes.extract_if(.., is_held).collect();
    for route in &withheld {
        // A wildcard must not serve a host that has only just been restricted.
        if route.is_closed || route.guard.is_some() || route.closed_paths.is_some() {
            listener.reserved.insert(route.host.clone());
        }
    }
    withheld
}

fn restore_listener(listener: &mut Listener, before: &Listener, hold: Hold) {
    listener.origin = before.origin.clone();
    listener.chains = match hold {
        Hold::Suspect => before.chains.clone(),
        Hold::Rejected => held_chains(&before.chains, &listener.chains),
    };
}

/// The routes that held objects had on the listener `before`, as far as they may still serve.
fn last_good_routes(
    before: &Listener,
    withheld: &[Route],
    held: &Held,
    too_heavy: &BTreeSet<Source>,
) -> Vec<Route> {
    let mut present_routes: BTreeMap<&Source, Vec<&Route>> = BTreeMap::new();
    for route in withheld {
        let source = &route.rule.source;
        present_routes.entry(source).or_default().push(route);
    }

    let mut routes = Vec::new();
    for route in &before.routes {
        let source = &route.rule.source;
        match held.get(source) {
            Some(Hold::Suspect) => routes.push(route.clone()),
            Some(Hold::Rejected) if !too_heavy.contains(source) => {
                let present = present_routes.get(source).map_or(&[][..], Vec::as_slice);
                routes.extend(held_route(route, present));
            }
            Some(Hold::Rejected) | None => {}
        }
    }
    routes
}

/// Routes that refuse what rejected objects have come to guard. Without them, those requests would
/// go to a wider rule. They match by path alone, since the rest may be what Envoy refused.
fn close_newly_guarded_paths(withheld: &[Route], served: &[Route], held: &Held) -> Vec<Route> {
    let mut closed = Vec::new();
    for route in withheld {
        let rule = &route.rule;
        let is_restricted = route.is_closed || rule.is_guarded();
        if !is_restricted || held.get(&rule.source) != Some(&Hold::Rejected) {
            continue;
        }
        let mut of_host = served
            .iter()
            .filter(|other| other.host == route.host)
            .peekable();
        let has_other_routes = of_host.peek().is_some();
        let is_as_before =
            |other: &Route| other.rule.source == rule.source && other.rule.matcher == rule.matcher;
        if !has_other_routes || of_host.any(is_as_before) {
            continue;
        }
        let mut refusal = Rule::clone(&rule.refusing(503));
        refusal.matcher = by_path_alone(&rule.matcher);
        closed.push(Route {
            is_closed: true,
            rule: Arc::new(refusal),
            ..route.clone()
        });
    }
    closed
}

/// An earlier version of a route, with no hostname, grant or way past a guard that its object's
/// `present` routes lack.
fn held_route(earlier: &Route, present: &[&Route]) -> Option<Route> {
    let present = present.iter().filter(|route| route.host == earlier.host);
    let strictest = present.clone().max_by_key(|route| {
        let is_partly_closed = route.closed_paths.is_some();
        (route.is_closed, route.guard.is_some(), is_partly_closed)
    })?;
    let mut held = Route {
        is_shared: strictest.is_shared,
        is_guests: strictest.is_guests,
        closed_paths: strictest.closed_paths.clone(),
        ..earlier.clone()
    };
    if strictest.is_closed || lacks_a_demand(earlier, present.clone().copied()) {
        held.is_closed = true;
        held.rule = earlier.rule.refusing(503);
        return Some(held);
    }
    held.guard.clone_from(&strictest.guard);

    let namespace = &earlier.rule.source.key.namespace;
    let is_allowed = |upstream: &Upstream| {
        let needs_grant =
            upstream.target.service.namespace != *namespace || upstream.has_identity();
        let mut granted = present.clone().flat_map(|route| route.upstreams());
        !needs_grant || granted.any(|granted| granted.vouches_for(upstream))
    };
    if !earlier.upstreams().all(is_allowed) {
        // A path that was guarded keeps its fence.
        held.is_closed |= !earlier.rule.demands().is_empty();
        held.rule = earlier.rule.refusing(500);
    }
    Some(held)
}

/// Whether some request that `earlier` takes would by now have to meet a demand that it lacks.
fn lacks_a_demand<'a>(earlier: &Route, present: impl Iterator<Item = &'a Route> + Clone) -> bool {
    let matcher = &earlier.rule.matcher;
    let has_successor = present.clone().any(|route| route.rule.matcher == *matcher);
    let takes_its_requests = |route: &&Route| {
        if has_successor {
            return route.rule.matcher == *matcher;
        }
        !is_apart(&route.rule.matcher, matcher)
    };
    let asks_for_more = |route: &Route| {
        let mut demands = route.rule.demands().iter();
        let is_newly_guarded = route.rule.is_guarded() && !earlier.rule.is_guarded();
        is_newly_guarded || demands.any(|demand| !earlier.rule.demands().contains(demand))
    };
    present.filter(takes_its_requests).any(asks_for_more)
}

/// Whether no request can match both, going by their paths.
fn is_apart(first: &Matcher, second: &Matcher) -> bool {
    let first = by_path_alone(first).path;
    let second = by_path_alone(second).path;
    !first.may_cover(&second) && !second.may_cover(&first)
}

/// A listener's `earlier` chains, with no server name or backend open that is not open at `present`.
fn held_chains(earlier: &[Chain], present: &[Chain]) -> Vec<Chain> {
    // A listener with no chain speaks plain HTTP, and one chain would end that.
    if earlier.is_empty() {
        return Vec::new();
    }
    let mut held = Vec::new();
    for chain in earlier {
        let successor = present
            .iter()
            .find(|other| other.server_name == chain.server_name);
        if successor.is_some_and(|successor| allows_as_much(successor, chain)) {
            held.push(chain.clone());
        } else {
            held.push(Chain::closed(chain.server_name.clone()));
        }
    }
    // A new server name that is closed, or that checks its clients, must not fall to a wider chain.
    for chain in present {
        let mut names = earlier.iter().map(|other| &other.server_name);
        let is_new = names.all(|name| *name != chain.server_name);
        if is_new && (chain.is_closed() || chain.client_check().is_some()) {
            held.push(Chain::closed(chain.server_name.clone()));
        }
    }
    held
}

fn allows_as_much(present: &Chain, earlier: &Chain) -> bool {
    let is_granted = |upstream| {
        present
            .upstreams()
            .any(|granted| granted.vouches_for(upstream))
    };
    let checks_as_much =
        present.client_check().is_none() || present.client_check() == earlier.client_check();
    !present.is_closed() && checks_as_much && earlier.upstreams().all(is_granted)
}

/// Removes each held listener whose old port is another listener's by now. Were it to stay, the
/// other would be refused in turn, and two that swap ports would wait for each other for ever.
fn give_up_reassigned_ports(model: &mut Model, present: &Model) {
    let mut in_rightful_use = HashSet::new();
    for (name, listener) in &model.listeners {
        if is_at_present_origin(name, listener, present) {
            in_rightful_use.insert(listener.origin.clone());
        }
    }
    model.listeners.retain(|name, listener| {
        is_at_present_origin(name, listener, present) || !in_rightful_use.contains(&listener.origin)
    });
}

fn is_at_present_origin(name: &str, listener: &Listener, present: &Model) -> bool {
    let wanted = present.listeners.get(name);
    wanted.is_some_and(|wanted| wanted.origin == listener.origin)
}

/// A last good version may lead to backends that the present model does not follow yet.
fn restore_endpoints(model: &mut Model, accepted: &Model, held: &Held) {
    let mut upstreams = Vec::new();
    for listener in model.listeners.values() {
        for route in &listener.routes {
            if held.contains_key(&route.rule.source) {
                upstreams.extend(route.upstreams());
            }
        }
        if held.contains_key(&listener.source) {
            upstreams.extend(listener.chains.iter().flat_map(Chain::upstreams));
        }
    }
    for upstream in upstreams {
        let target = &upstream.target;
        if !model.endpoints.contains_key(target) {
            let addresses = accepted.endpoints.get(target).cloned().unwrap_or_default();
            model.endpoints.insert(target.clone(), addresses);
        }
    }
}

/// A last good version may name certificates that nothing else does. Those that the present model
/// has too are left alone, so that they go on being renewed.
fn restore_certificates(model: &mut Model, accepted: &Model) {
    for name in model.listeners.values().flat_map(Listener::certificates) {
        if !model.certificates.contains_key(name) {
            let content = accepted.certificates.get(name).cloned().unwrap_or_default();
            model.certificates.insert(name.clone(), content);
        }
    }
}

/// With no listener of ours on its port, a connector would hand visitors to whoever has that port.
fn drop_stranded_connectors(model: &mut Model, present: &Model) {
    model.connectors.retain(|name, _| {
        let served = model.listeners.get(name).map(|listener| &listener.origin);
        let dialled = present.listeners.get(name).map(|listener| &listener.origin);
        served == dialled
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::chain::{ClientCheck, ServerTls};
    use crate::model::hostname::Host;
    use crate::model::path_set::PathSet;
    use crate::model::route::{Action, ClosedPaths, Guard};
    use crate::model::upstream::{ServicePort, Transport};
    use crate::model::{Key, Kind, Origin};

    fn tunnel(name: &str) -> Source {
        Key::new("shop", name).of(Kind::CloudflareTunnel)
    }

    fn ingress(name: &str) -> Source {
        Key::new("shop", name).of(Kind::Ingress)
    }

    fn host(name: &str) -> Host {
        Host::parse(Some(name)).unwrap()
    }

    /// The status tells the versions of a route apart.
    fn route(source: &str, hostname: &str, status: u16) -> Route {
        Route::new(
            host(hostname),
            Arc::new(Rule::new(
                ingress(source),
                0,
                Matcher::default(),
                Action::Respond(status),
            )),
        )
    }

    fn tunnels(ports: &[(&str, u16)]) -> Model {
        let mut model = Model::default();
        for (name, port) in ports {
            let listener = Listener::new(tunnel(name), Origin::Loopback(*port));
            model.listeners.insert((*name).into(), listener);
        }
        model
    }

    fn serving(routes: Vec<Route>) -> Model {
        let mut model = tunnels(&[("main", 1)]);
        model.listeners.get_mut("main").unwrap().routes = routes;
        model
    }

    #[test]
    fn only_a_suspect_keeps_a_hostname_that_it_no_longer_names() {
        let kept = route("app", "kept.test", 200);
        let gone = route("app", "gone.test", 200);
        let accepted = serving(vec![kept.clone(), gone.clone()]);
        let present = serving(vec![route("app", "kept.test", 201)]);
        for (hold, expected) in [
            (Hold::Suspect, vec![kept.clone(), gone]),
            (Hold::Rejected, vec![kept]),
        ] {
            let held = Held::from([(ingress("app"), hold)]);
            assert_eq!(combine(&present, &accepted, &held), serving(expected));
        }
    }

    #[test]
    fn logins_are_always_the_present_ones() {
        let with_login = |hostname: &str| {
            let guard = Guard {
                team_domain: "team.test".into(),
                audience: hostname.into(),
                keys: String::new(),
                paths: PathSet::default(),
            };
            let mut model = serving(vec![route("app", "new.test", 200)]);
            let listener = model.listeners.get_mut("main").unwrap();
            listener.logins.insert(host(hostname), Arc::new(guard));
            model
        };
        let accepted = with_login("old.test");
        let present = with_login("new.test");
        for hold in [Hold::Suspect, Hold::Rejected] {
            let held = Held::from([(ingress("app"), hold), (tunnel("main"), hold)]);
            assert_eq!(combine(&present, &accepted, &held), present);
        }
    }

    #[test]
    fn a_last_good_version_has_the_paths_closed_that_are_closed_at_present() {
        let with_closed_paths = |status| Route {
            closed_paths: Some(ClosedPaths {
                paths: Arc::new(PathSet::new(&["/admin".into()], &[])),
                status: 403,
            }),
            ..route("app", "app.test", status)
        };
        let accepted = serving(vec![route("app", "app.test", 200)]);
        let present = serving(vec![with_closed_paths(201)]);
        let held = Held::from([(ingress("app"), Hold::Rejected)]);
        let combined = combine(&present, &accepted, &held);
        assert_eq!(combined.listeners["main"].routes, [with_closed_paths(200)]);
    }

    #[test]
    fn a_held_listener_keeps_its_old_port_unless_another_has_been_given_it() {
        let accepted = tunnels(&[("a", 1), ("b", 2)]);
        let held = Held::from([(tunnel("b"), Hold::Rejected)]);
        let cases: [(_, &[_]); 3] = [
            ([("a", 1), ("b", 3)], &[("a", 1), ("b", 2)]),
            ([("a", 2), ("b", 3)], &[("a", 2)]),
            ([("a", 2), ("b", 1)], &[("a", 2)]),
        ];
        for (present, expected) in cases {
            let combined = combine(&tunnels(&present), &accepted, &held);
            assert_eq!(combined, tunnels(expected), "{present:?}");
        }
    }

    #[test]
    fn a_held_listener_opens_nothing_that_the_present_one_does_not() {
        let open = |name, backend| Chain {
            server_name: host(name),
            ..Chain::to_one_backend(Some(Upstream {
                target: ServicePort::external("a", backend, 1),
                transport: Transport::default(),
            }))
        };
        let closed = |name| Chain::closed(host(name));
        let checking_clients = ServerTls {
            clients: Some(ClientCheck {
                roots: "family".into(),
                required: true,
                max_intermediates: None,
            }),
            ..ServerTls::default()
        };
        let earlier = [
            open("*.com", "x"),
            open("gone.com", "x"),
            open("shut.com", "x"),
            open("moved.com", "x"),
        ];
        let present = [
            open("*.com", "x"),
            closed("shut.com"),
            open("moved.com", "y"),
            closed("new.com"),
            Chain::https(host("checked.com"), checking_clients),
        ];
        let held = [
            open("*.com", "x"),
            closed("gone.com"),
            closed("shut.com"),
            closed("moved.com"),
            closed("new.com"),
            closed("checked.com"),
        ];
        assert_eq!(held_chains(&earlier, &present), held);
        assert_eq!(held_chains(&[], &present), []);
    }

    #[test]
    fn the_heaviest_last_good_version_is_the_one_that_goes() {
        let light = route("light", "light.test", 200);
        let mut routes = vec![route("heavy", "heavy.test", 200); MAX_HELD_ROUTES];
        routes.push(light.clone());
        let model = serving(routes);
        let held = Held::from([
            (ingress("heavy"), Hold::Rejected),
            (ingress("light"), Hold::Rejected),
        ]);
        assert_eq!(combine(&model, &model, &held), serving(vec![light]));
    }
}
