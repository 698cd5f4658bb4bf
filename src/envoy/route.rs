//! Route tables: their virtual hosts, the routes of each, and where a login is demanded.

use super::dialled::Dialled;
use super::headers::Edits;
use super::shared::{self, Sharing};
use super::table::{Frame, Table, VirtualHost};
use super::{
    access, action, addresses, client_certificate, failure_page, gate, hoarding, matcher, policy,
    retry,
};
use crate::model::Origin;
use crate::model::hostname::Host;
use crate::model::lineup::lineup;
use crate::model::route::{Route, Rule};
use envoy_types::pb::envoy::config::route::v3 as envoy;
use envoy_types::pb::google::protobuf::UInt64Value;

const MISDIRECTED: u16 = 421;

/// All of a table but the hosts that it serves.
pub fn without_served_hosts(table: &Table) -> envoy::RouteConfiguration {
    let edits = Edits::about_the_client(table.frame.origin);
    let mut upstreams = table.routes().flat_map(Route::upstreams);
    let has_tls_backend = upstreams.any(|upstream| upstream.transport.tls.is_some());
    let notes = has_tls_backend.then(failure_page::note_of_failed_handshake);
    envoy::RouteConfiguration {
        name: table.frame.table_name.clone(),
        virtual_hosts: table.misdirected.iter().map(misdirected_host).collect(),
        ignore_port_in_host_matching: true,
        request_headers_to_remove: edits.remove,
        request_headers_to_add: edits.add,
        response_headers_to_add: notes.into_iter().collect(),
        max_direct_response_body_size_bytes: policy::longest_answer(table),
        most_specific_header_mutations_wins: true,
        ..Default::default()
    }
}

/// A host's login is demanded by the virtual host, so it holds for every route, wherever that came
/// from. Envoy lets a route's demand replace its host's, so under a login no route makes one. Only
/// the steps for paths that the login leaves out waive it.
pub fn served_host(
    host: &Host,
    served: &VirtualHost,
    frame: &Frame,
    sharing: &Sharing,
) -> envoy::VirtualHost {
    let mut virtual_host = empty_host(host);
    virtual_host.request_body_buffer_limit = Some(UInt64Value {
        value: hoarding::REPEATABLE_BODY_BYTES,
    });
    if let Some(login) = served.login {
        access::demand(login, &mut virtual_host.typed_per_filter_config);
    }
    let steps = lineup(served.login, &served.routes);
    virtual_host.routes.reserve_exact(steps.len());
    for step in &steps {
        let mut encoded = unguarded_route(&step.route, frame.dialled, sharing);
        add_demands(&step.route.rule, frame.origin, &mut encoded);
        match (served.login, step.login) {
            (None, Some(guard)) => access::demand(guard, &mut encoded.typed_per_filter_config),
            (Some(_), None) => access::waive(&mut encoded.typed_per_filter_config),
            (None, None) | (Some(_), Some(_)) => {}
        }
        if step.is_exempt {
            let unverified = access::IDENTITY_HEADERS.map(String::from);
            encoded.request_headers_to_remove.extend(unverified);
        }
        let refusal = client_certificate::demand(&step.route.rule, &mut encoded);
        virtual_host.routes.extend(refusal);
        let with_twins = policy::routes(&step.route.rule, encoded, frame);
        virtual_host.routes.extend(with_twins);
    }
    for route in &mut virtual_host.routes {
        failure_page::show_for_bare_error(route);
    }
    virtual_host
}

fn unguarded_route(route: &Route, dialled: Option<Dialled>, sharing: &Sharing) -> envoy::Route {
    let mut encoded = action::route(&route.rule, dialled);
    encoded.r#match = Some(matcher::for_route(route));
    match sharing.shared_backend(&route.rule) {
        Some(backend) => shared::lead_to(backend, &mut encoded),
        None => retry::elsewhere(&mut encoded),
    }
    encoded
}

fn add_demands(rule: &Rule, origin: &Origin, encoded: &mut envoy::Route) {
    let Some(policy) = &rule.policy else {
        return;
    };
    if origin.is_fed_by_cloudflared() && !policy.demands.is_empty() {
        encoded
            .response_headers_to_add
            .push(super::headers::not_for_cloudflares_cache());
    }
    let filter_configs = &mut encoded.typed_per_filter_config;
    addresses::demand(&policy.demands, origin, filter_configs);
    if let Some(checks) = policy.checks() {
        gate::demand(&checks, origin, filter_configs);
    }
}

/// A table that sends every client to make a new connection.
pub fn retired(name: &str) -> envoy::RouteConfiguration {
    envoy::RouteConfiguration {
        name: name.into(),
        virtual_hosts: vec![misdirected_host(&Host::any())],
        ..Default::default()
    }
}

/// Tells a client that reuses a connection for another certificate's host to make a new one.
fn misdirected_host(host: &Host) -> envoy::VirtualHost {
    let refusal = envoy::Route {
        r#match: Some(matcher::every_request()),
        action: Some(action::respond(MISDIRECTED)),
        ..Default::default()
    };
    envoy::VirtualHost {
        routes: vec![refusal],
        ..empty_host(host)
    }
}

fn empty_host(host: &Host) -> envoy::VirtualHost {
    envoy::VirtualHost {
        name: host.to_string(),
        domains: vec![host.to_string()],
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use crate::envoy::{Config, Machine, json};
    use crate::model::hostname::Host;
    use crate::model::matcher::Matcher;
    use crate::model::path_set::PathSet;
    use crate::model::route::{Action, Guard, HeaderEdits, Route, Rule};
    use crate::model::{Key, Kind, Listener, Model, Origin};
    use serde_json::{Value, json};
    use std::sync::Arc;

    const HOST: &str = "admin.example.com";

    fn guard(audience: &str) -> Arc<Guard> {
        Arc::new(Guard {
            team_domain: "team.example.com".into(),
            audience: audience.into(),
            keys: "{}".into(),
            paths: PathSet::default(),
        })
    }

    /// One host with this login, and a route for each of `route_guards`.
    fn model(login: Option<&str>, route_guards: &[Option<&str>]) -> Model {
        let host = Host::parse(Some(HOST)).unwrap();
        let source = Key::new("shop", "admin").of(Kind::Ingress);
        let mut listener = Listener::new(source.clone(), Origin::Loopback(1));
        if let Some(audience) = login {
            listener.logins.insert(host.clone(), guard(audience));
        }
        for (position, audience) in route_guards.iter().enumerate() {
            listener.routes.push(Route {
                guard: audience.map(guard),
                ..Route::new(
                    host.clone(),
                    Arc::new(Rule {
                        source: source.clone(),
                        created: 0,
                        position,
                        matcher: Matcher::default(),
                        edits: HeaderEdits::default(),
                        cors: None,
                        policy: None,
                        action: Action::Respond(200),
                    }),
                )
            });
        }
        let mut model = Model::default();
        model.listeners.insert("main".into(), listener);
        model
    }

    fn build(model: &Model, previous: &Config) -> Config {
        Config::build(model, previous, &Machine::default())
    }

    /// The audience that the virtual host demands, and then that of each route.
    fn demands(config: &Config) -> Value {
        let rendered = json::render(config);
        let host = &rendered["routes"][0]["virtual_hosts"][0];
        assert_eq!(host["domains"], json!([HOST]));
        let routes = host["routes"].as_array().into_iter().flatten();
        let mut demands = Vec::new();
        for part in [host].into_iter().chain(routes) {
            let demand = &part["typed_per_filter_config"]["access"]["requirement_name"];
            let providers = &rendered["filters"][0]["typed_config"]["providers"];
            let audience = demand.as_str().map(|name| {
                let audiences = providers[name]["audiences"].as_array().unwrap();
                assert_eq!(audiences.len(), 1, "{name}");
                &audiences[0]
            });
            demands.push(json!(audience));
        }
        demands.into()
    }

    #[test]
    fn a_login_is_demanded_by_the_host_and_no_route_replaces_it() {
        let routes = [None, Some("wildcard")];
        for (model, expected) in [
            (model(Some("shop"), &routes), json!(["shop", null, null])),
            (model(Some("shop"), &[]), json!(["shop"])),
            (model(None, &routes), json!([null, null, "wildcard"])),
        ] {
            assert_eq!(demands(&build(&model, &Config::default())), expected);
        }
    }

    #[test]
    fn a_new_login_alone_makes_a_new_route_table() {
        let open = build(&model(None, &[None]), &Config::default());
        let guarded = build(&model(Some("shop"), &[None]), &open);
        assert_eq!(demands(&guarded), json!(["shop", null]));
    }
}
