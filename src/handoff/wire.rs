//! What proxies and the canary say to edge and controller pods: JSON over TLS, with a
//! ServiceAccount token.
//!
//! A proxy is sent its tunnel's model, not Envoy's resources, and runs the same data plane as the
//! edge pod. So a proxy too can restart while control is away.
//!
//! During an upgrade two releases talk to each other, so every field has a default. An older proxy
//! ignores the parts of a model that it does not know. Where that would be unsafe, a proxy states
//! what it reads in its [`ModelRequest`], and [`ModelRequest::restrict`] deals with the rest.

use crate::model::child::Child;
use crate::model::difference::Difference;
use crate::model::edge_news::EdgeNews;
use crate::model::matcher::PathMatch;
use crate::model::route::Route;
use crate::model::upstream::ServicePort;
use crate::model::{Model, Source};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// The name in the certificate. It is also the audience of clients' tokens, which makes them
/// useless anywhere else.
pub const NAME: &str = "edgepod";
/// Takes a [`ModelRequest`], and answers with a [`ModelReply`].
pub const MODEL_PATH: &str = "/v1/model";
/// Takes a [`Report`], and answers with a [`ReportReply`].
pub const REPORT_PATH: &str = "/v1/report";
/// How long a request for the model waits for the model to change.
pub const LONG_POLL: Duration = Duration::from_secs(3);
/// How many unreachable backends one report may name.
pub const MAX_UNREACHABLE: usize = 256;

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelRequest {
    /// The version of the model that the proxy has, or 0 if it has been sent none.
    pub known: u64,
    /// Whether the proxy knows a listener's TLS chains.
    pub reads_chains: bool,
    /// Whether the proxy knows a route's guard.
    pub reads_guards: bool,
    /// Whether the proxy knows a rule's policy, and a route's closed paths.
    pub reads_policies: bool,
    /// Whether the proxy knows a reply's differences.
    pub reads_differences: bool,
}

impl ModelRequest {
    /// The request of a proxy of this release, which reads all of a model.
    pub fn after(known: u64) -> Self {
        Self {
            known,
            reads_chains: true,
            reads_guards: true,
            reads_policies: true,
            reads_differences: true,
        }
    }

    /// Only such a proxy can be sent differences. Any other may have a restricted model, and the
    /// differences are worked out between unrestricted ones.
    pub fn reads_everything(&self) -> bool {
        *self == Self::after(self.known)
    }

    /// Makes `model` safe for the proxy that sent this request.
    pub fn restrict(&self, mut model: Arc<Model>) -> Arc<Model> {
        if !self.reads_chains {
            remove_tls_listeners(Arc::make_mut(&mut model));
        }
        if !self.reads_guards {
            close_routes(Arc::make_mut(&mut model), |route| route.guard.is_some());
        }
        if !self.reads_policies {
            close_routes(Arc::make_mut(&mut model), needs_policies);
            close_contested_audiences(Arc::make_mut(&mut model));
        }
        model
    }
}

/// A proxy that does not read chains would serve a TLS listener as plain HTTP.
fn remove_tls_listeners(model: &mut Model) {
    model
        .listeners
        .retain(|_, listener| listener.chains.is_empty());
}

/// Whether a proxy that skips policies would let more through by this route than it should. It would
/// also try a pattern of an Ingress before every prefix, guarded ones included.
fn needs_policies(route: &Route) -> bool {
    let matcher = &route.rule.matcher;
    let is_misranked = matcher.ranks_as.is_some() && matches!(matcher.path, PathMatch::Regex(_));
    route.rule.is_guarded() || route.closed_paths.is_some() || is_misranked
}

/// A proxy that skips policies also tells applications apart by their audience alone, and so would
/// take one team's token for another's.
fn close_contested_audiences(model: &mut Model) {
    let routes = model
        .listeners
        .values()
        .flat_map(|listener| &listener.routes);
    let contested: HashSet<String> = routes
        .filter_map(|route| route.guard.as_deref())
        .unique_by(|guard| (&guard.audience, &guard.team_domain))
        .map(|guard| guard.audience.clone())
        .duplicates()
        .collect();
    close_routes(model, |route| {
        let guard = route.guard.as_ref();
        guard.is_some_and(|guard| contested.contains(&guard.audience))
    });
}

/// A proxy that does not read what guards a route would serve it to anyone.
fn close_routes(model: &mut Model, is_guarded: impl Fn(&Route) -> bool) {
    for listener in model.listeners.values_mut() {
        for route in &mut listener.routes {
            if is_guarded(route) {
                route.rule = route.rule.refusing(503);
            }
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelReply {
    pub version: u64,
    /// The model is left out if the proxy already has this version, or is sent differences.
    pub model: Option<Arc<Model>>,
    /// Applied in order, these lead from the proxy's version to this one.
    pub differences: Vec<Arc<Difference>>,
}

impl ModelReply {
    /// `known` is the model that the proxy has. Returns `None` if the reply brings no newer one.
    pub fn into_model(self, known: Option<Arc<Model>>) -> Option<Arc<Model>> {
        if self.differences.is_empty() {
            return self.model;
        }
        let mut model = known?;
        for difference in &self.differences {
            model = Arc::new(difference.apply_to(&model));
        }
        Some(model)
    }
}

/// How a proxy is doing. The canary sends an empty one.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub pod: String,
    /// Whether the proxy's connector is connected to Cloudflare.
    pub connected: bool,
    /// Whether a controller pod answered the proxy's last report.
    pub reaches_controller: bool,
    pub connector_id: Option<String>,
    /// The backends to which the proxy cannot connect.
    pub unreachable: Vec<ServicePort>,
    /// The objects that the proxy's Envoy refused, and why.
    pub rejected: Vec<(Source, String)>,
    /// The backends of those objects' last good versions.
    pub held: Vec<ServicePort>,
    /// What the connector has learnt of the edge.
    pub edge_news: Option<EdgeNews>,
    /// An edge pod has answered the proxy's last report so. This passes it on to the leader.
    pub uplink_is_down: bool,
    pub children: Vec<Child>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportReply {
    /// Every edge and controller pod. Reports go to all of them, so that whichever comes to lead
    /// has heard them.
    pub peers: Vec<SocketAddr>,
    /// The backends that the proxy cannot reach, although the answering pod can.
    pub blocked: Vec<ServicePort>,
    pub from_controller: bool,
    /// This reply alone admits no proxy. Until a tunnel is handed off, its proxies must reach what
    /// the edge pod reaches, so a controller's word is not enough.
    pub advisory: bool,
    /// The proxy is not connected, and the answering edge pod cannot reach Cloudflare either.
    pub uplink_is_down: bool,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::hostname::Host;
    use crate::model::matcher::{Matcher, PrefixRank};
    use crate::model::path_set::PathSet;
    use crate::model::policy::{AddressList, Answer, Demand};
    use crate::model::route::{Action, ClosedPaths, Guard, Rule};
    use crate::model::{Key, Kind, Listener, Origin};

    #[test]
    fn a_proxy_reads_only_what_it_says_that_it_reads() {
        let request: ModelRequest = serde_json::from_str(r#"{"known": 7}"#).unwrap();
        assert_eq!(request.known, 7);
        assert!(!request.reads_chains);
        assert!(!request.reads_guards);
    }

    type Edit = fn(&mut Rule);

    fn open_route() -> Route {
        let source = Key::new("shop", "admin").of(Kind::Ingress);
        Route::new(
            Host::any(),
            Arc::new(Rule::new(
                source,
                0,
                Matcher::default(),
                Action::Respond(200),
            )),
        )
    }

    fn serving(routes: Vec<Route>) -> Arc<Model> {
        let tunnel = Key::new("shop", "main").of(Kind::CloudflareTunnel);
        let mut listener = Listener::new(tunnel, Origin::Loopback(1));
        listener.routes = routes;
        let mut model = Model::default();
        model.listeners.insert("tunnel".into(), listener);
        Arc::new(model)
    }

    #[test]
    fn a_proxy_that_reads_no_guards_is_sent_guarded_routes_closed() {
        let guard = Guard {
            team_domain: "team.test".into(),
            audience: "admin".into(),
            keys: String::new(),
            paths: PathSet::default(),
        };
        let guarded = Route {
            guard: Some(Arc::new(guard)),
            ..open_route()
        };
        let partly_closed = Route {
            closed_paths: Some(ClosedPaths {
                paths: Arc::new(PathSet::new(&["/admin".into()], &[])),
                status: 403,
            }),
            ..open_route()
        };
        let request = ModelRequest {
            reads_guards: false,
            reads_policies: false,
            ..ModelRequest::after(0)
        };
        let sent = request.restrict(serving(vec![open_route(), guarded, partly_closed]));
        let routes = &sent.listeners["tunnel"].routes;
        assert_eq!(routes[0].rule.action, Action::Respond(200));
        assert_eq!(routes[1].rule.action, Action::Respond(503));
        assert_eq!(routes[2].rule.action, Action::Respond(503));
    }

    #[test]
    fn a_proxy_that_reads_no_policies_is_sent_closed_what_it_would_serve_wrongly() {
        let edits: [(Edit, u16); 4] = [
            (|rule| rule.policy_mut().max_body = Some(1), 200),
            (
                |rule| {
                    rule.policy_mut()
                        .demands
                        .push(Demand::Addresses(AddressList::default()).into());
                },
                503,
            ),
            (
                |rule| {
                    rule.policy_mut().answer = Some(Answer {
                        status: 403,
                        location: None,
                        body: None,
                    });
                },
                503,
            ),
            (
                |rule| {
                    rule.matcher.path = PathMatch::Regex("/.*".into());
                    rule.matcher.ranks_as = Some(PrefixRank::of_text("/"));
                },
                503,
            ),
        ];
        let request = ModelRequest {
            reads_policies: false,
            ..ModelRequest::after(0)
        };
        for (edit, status) in edits {
            let mut route = open_route();
            edit(Arc::make_mut(&mut route.rule));
            let sent = request.restrict(serving(vec![route]));
            assert_eq!(
                sent.listeners["tunnel"].routes[0].rule.action,
                Action::Respond(status)
            );
        }
    }

    #[test]
    fn a_proxy_of_this_release_is_sent_the_model_as_it_is() {
        let model = Arc::new(Model::default());
        let sent = ModelRequest::after(0).restrict(model.clone());
        assert!(Arc::ptr_eq(&sent, &model));
    }
}
