//! One try of a hostname: the request that was chosen, what the model says should become of it, and
//! what did, outside and in each pod.

use super::exposure::{guards_of, listener_behind, path_of_step, tunnel_rules};
use super::row::{Hop, Row};
use super::visit::Visit;
use crate::controller::View;
use crate::inspection::{Target, Trial};
use crate::model::child::Child;
use crate::model::hostname::Host;
use crate::model::lineup::Step;
use crate::model::matcher::PathMatch;
use crate::model::policy::Demand;
use crate::model::route::Action;
use crate::model::trace::{self, Request};
use std::collections::BTreeSet;
use tokio::time::Instant;
use url::Url;

/// It stands for the `*` of a wildcard hostname.
const ANY_LABEL: &str = "edgepod-doctor";

#[derive(Clone)]
pub struct Attempt {
    pub at: Instant,
    pub target: Target,
    pub expected: Expected,
    /// A hostname that is only on the LAN gets none, and nor does one for which time ran out.
    pub visit: Option<Visit>,
    pub trials: Vec<PodTrial>,
}

#[derive(Clone)]
pub struct PodTrial {
    pub pod: String,
    pub children: Vec<Child>,
    pub trial: Trial,
}

#[derive(Clone, Default)]
pub struct Expected {
    pub guards: Vec<String>,
    /// Envoy demands a token of Access.
    pub has_login: bool,
    /// A guard demands credentials that no edge can add.
    pub needs_credentials: bool,
    /// The request is led to a backend, and not answered by its rule.
    pub has_backend: bool,
    /// The hostname's paths that have a guard, whether or not the request is for one of them.
    pub guarded_paths: BTreeSet<String>,
}

impl Attempt {
    /// `asked` is the name that the user gave, which a wildcard may cover. Returns `None` for a row
    /// that no request can be for.
    pub fn plan(view: &View, row: &Row, asked: Option<&Host>) -> Option<Self> {
        let is_served = row.tunnel.is_some() || row.listener == Hop::Lan;
        if row.hostname.is_any() || row.route == Hop::NoRoute || !is_served {
            return None;
        }
        let name = asked
            .unwrap_or(&row.hostname)
            .as_str()
            .replace('*', ANY_LABEL);
        let tunnel = row.tunnel.as_ref().filter(|_| row.listener != Hop::Lan);
        let parts = view.translation.published.iter();
        let parts = parts.filter(|part| part.host == row.hostname);
        let mut target = Target {
            host: Host::parse(Some(&name)).ok()?,
            tunnel: tunnel.map(ToString::to_string),
            path: None,
            passes_envoy_by: row.route == Hop::Rule,
            streams: parts.flat_map(|part| part.streams.clone()).collect(),
        };

        let mut expected = Expected::default();
        if target.passes_envoy_by {
            target.path = leads_to_http(view, &target).then(|| "/".into());
        } else if !target.streams.is_empty() {
            expected.has_login = row.access == Hop::Ok;
        } else if let Some(listener) = target.listeners(&view.whole).first() {
            let steps = trace::steps(listener, &target.host);
            if let Some((path, step)) = choose_request(&target.host, &steps) {
                target.path = Some(path);
                expected = Expected::of(step, &steps);
            }
        }
        Some(Self {
            at: Instant::now(),
            target,
            expected,
            visit: None,
            trials: Vec::new(),
        })
    }

    pub fn url(&self) -> String {
        let path = self.target.path.as_deref().unwrap_or_default();
        format!("{}{path}", self.target.host)
    }
}

impl Expected {
    fn of(step: &Step, all_steps: &[Step]) -> Self {
        let rule = &step.route.rule;
        let is_credential = |demand: &Demand| {
            matches!(
                demand,
                Demand::Password(_) | Demand::Jwt(_) | Demand::Oidc(_)
            )
        };
        let is_guarded = |step: &&Step| !step.is_fence() && !guards_of(step).is_empty();
        let guarded = all_steps.iter().filter(is_guarded);
        Self {
            guards: guards_of(step),
            has_login: step.login.is_some(),
            needs_credentials: rule.demands().iter().any(|demand| is_credential(demand)),
            has_backend: has_backend(step),
            guarded_paths: guarded.map(path_of_step).collect(),
        }
    }
}

fn has_backend(step: &Step) -> bool {
    let rule = &step.route.rule;
    let has_own_answer = rule.policy.iter().any(|policy| policy.answer.is_some());
    matches!(rule.action, Action::Forward(_)) && !has_own_answer
}

/// Whether a hand-written rule takes the hostname's root, and leads to a web server.
fn leads_to_http(view: &View, target: &Target) -> bool {
    let taker = tunnel_rules(&view.translation).find(|(tunnel, rule)| {
        target.tunnel == Some(tunnel.to_string()) && rule.takes(&target.host, "/")
    });
    taker.is_some_and(|(_, rule)| {
        let mut schemes = ["http://", "https://", "unix:"].iter();
        let is_web = schemes.any(|scheme| rule.service.starts_with(scheme));
        is_web && listener_behind(&view.whole, &rule).is_none()
    })
}

/// The root, or else a path that a rule names. One that leads to a backend is preferred.
fn choose_request<'s, 'a>(host: &Host, steps: &'s [Step<'a>]) -> Option<(String, &'s Step<'a>)> {
    let named = steps
        .iter()
        .filter_map(|step| match &step.route.rule.matcher.path {
            PathMatch::Exact(path) | PathMatch::Segments(path) | PathMatch::StartsWith(path) => {
                Some(path.as_str())
            }
            PathMatch::Regex(_) | PathMatch::Fallback => None,
        });
    let mut first_taken = None;
    for path in ["/"].into_iter().chain(named) {
        let url = Url::parse(&format!("https://{host}{path}")).ok()?;
        let request = Request::to(&url).ok()?;
        let takes_it = |step: &&Step| trace::miss(&step.route, &request).is_none();
        match steps.iter().find(takes_it) {
            Some(step) if has_backend(step) => return Some((request.path, step)),
            Some(step) => drop(first_taken.get_or_insert((request.path, step))),
            None => {}
        }
    }
    first_taken
}
