//! Affinity, by a session or by a hash.
//!
//! A session, in a cookie or a header, has an entry for each backend: a tag, and the masked address
//! of an endpoint. Both follow from the backend's name alone, so every Envoy reads them alike. The
//! script asks for that endpoint, and writes the session anew when another one has answered. In a
//! weighted split, a twin for each backend takes the requests that bear its tag.

use super::variables::Lookup;
use super::{forwarding, narrowed};
use crate::envoy::proto::flag;
use crate::envoy::{headers, matcher};
use crate::model::matcher::TextMatch;
use crate::model::policy::{Affinity, CookieAffinity, Policy, Template};
use crate::model::route::{Action, Destination, Rule};
use crate::model::upstream::Upstream;
use crate::model::{Origin, digest};
use envoy_types::pb::envoy::config::core::v3::HeaderValueOption;
use envoy_types::pb::envoy::config::route::v3::{
    HeaderMatcher, Route, RouteAction,
    route_action::{
        ClusterSpecifier, HashPolicy,
        hash_policy::{self, PolicySpecifier},
    },
    weighted_cluster::RandomValueSpecifier,
};
use http::HeaderName;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Serialize;
use std::collections::BTreeMap;

/// The route tells the script in this header of the response who has answered.
const ENDPOINT_HEADER: &str = "x-edgepod-endpoint";
const TAG_DIGITS: usize = 8;
const MASK_DIGITS: usize = 64;
const NOT_IN_A_COOKIE: &AsciiSet = &CONTROLS.add(b' ').add(b';').add(b'=');

/// How a cluster chooses among its endpoints.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Balancing {
    InTurn,
    ByHash,
}

impl Balancing {
    pub fn cluster_name(self, upstream: &Upstream) -> String {
        match self {
            Self::InTurn => upstream.name(),
            Self::ByHash => hashed(&upstream.name()),
        }
    }
}

fn hashed(cluster: &str) -> String {
    format!("{cluster}~hashed")
}

/// The backends for which the rule needs a cluster that chooses by hash.
pub fn hashed_upstreams(rule: &Rule) -> impl Iterator<Item = &Upstream> {
    let affinity = rule
        .policy
        .as_ref()
        .and_then(|policy| policy.affinity.as_ref());
    let hashed = match affinity {
        Some(Affinity::Hash(_)) => destinations(rule),
        _ => &[],
    };
    hashed
        .iter()
        .filter_map(|destination| destination.upstream.as_ref())
}

/// What the script needs to keep a session.
#[derive(Default, Serialize)]
pub(super) struct Session {
    cookie: Option<String>,
    /// All that follows the cookie's value.
    attributes: String,
    header: Option<String>,
    /// The mask of each backend, by its tag.
    masks: BTreeMap<String, String>,
}

pub(super) fn apply(
    rule: &Rule,
    policy: &Policy,
    route: &mut Route,
    origin: &Origin,
) -> Option<Session> {
    let forwarding = forwarding(route)?;
    let mut session = Session::default();
    match policy.affinity.as_ref()? {
        Affinity::Hash(template) => {
            choose_by_hash(template, forwarding, origin);
            return None;
        }
        Affinity::Cookie(cookie) => {
            session.cookie = Some(cookie_text(&cookie.name));
            session.attributes = attributes(cookie);
        }
        Affinity::Header(name) => session.header = Some(header_name(name)?),
    }

    let mut reports = Vec::new();
    for destination in destinations(rule) {
        let upstream = destination.upstream.as_ref();
        reports.push(upstream.map(report_endpoint));
        if let Some(upstream) = upstream {
            session.masks.insert(tag(upstream), mask(upstream));
        }
    }
    if let Some(ClusterSpecifier::WeightedClusters(split)) = &mut forwarding.cluster_specifier {
        for (cluster, report) in split.clusters.iter_mut().zip(reports) {
            cluster.response_headers_to_add.extend(report);
        }
    } else {
        let reports = reports.into_iter().flatten();
        route.response_headers_to_add.extend(reports);
    }
    (!session.masks.is_empty()).then_some(session)
}

/// A backend with no weight gets none, so that its sessions move on.
pub(super) fn twins(rule: &Rule, policy: &Policy, route: &Route) -> Vec<Route> {
    let mut twins = Vec::new();
    let (Some(affinity), None) = (&policy.affinity, &policy.answer) else {
        return twins;
    };
    let destinations = destinations(rule);
    if destinations.len() < 2 {
        return twins;
    }
    for (position, destination) in destinations.iter().enumerate() {
        if destination.weight > 0
            && let Some(upstream) = &destination.upstream
            && let Some(header) = bears_tag(affinity, &tag(upstream))
        {
            let mut twin = narrowed(route, header);
            keep_only_cluster(&mut twin, position);
            twins.push(twin);
        }
    }
    twins
}

fn keep_only_cluster(route: &mut Route, position: usize) {
    if let Some(forwarding) = forwarding(route)
        && let Some(ClusterSpecifier::WeightedClusters(split)) = &mut forwarding.cluster_specifier
    {
        split.clusters = vec![split.clusters.swap_remove(position)];
    }
}

fn bears_tag(affinity: &Affinity, tag: &str) -> Option<HeaderMatcher> {
    let session = format!(r"(?:[0-9a-f]+\.)*{tag}\C*");
    let (name, pattern) = match affinity {
        Affinity::Cookie(cookie) if cookie.ignores_split => return None,
        Affinity::Cookie(cookie) => {
            let name = regex_syntax::escape(&cookie_text(&cookie.name));
            ("cookie".into(), format!(r"(?:\C*[;,] *)?{name}={session}"))
        }
        Affinity::Header(name) => (header_name(name)?, session),
        Affinity::Hash(_) => return None,
    };
    Some(matcher::header(&name, &TextMatch::Regex(pattern)))
}

fn destinations(rule: &Rule) -> &[Destination] {
    match &rule.action {
        Action::Forward(forward) => &forward.destinations,
        Action::Redirect(_) | Action::Respond(_) => &[],
    }
}

/// Sessions in browsers depend on this and on the mask never changing.
fn tag(upstream: &Upstream) -> String {
    digest(&["tag", &String::from(upstream.target.clone())], TAG_DIGITS)
}

fn mask(upstream: &Upstream) -> String {
    digest(
        &["mask", &String::from(upstream.target.clone())],
        MASK_DIGITS,
    )
}

fn report_endpoint(upstream: &Upstream) -> HeaderValueOption {
    let format = format!("{}/%UPSTREAM_REMOTE_ADDRESS%", tag(upstream));
    headers::set(ENDPOINT_HEADER, &format)
}

/// Envoy does not check what the script writes. The readers report such a name.
fn header_name(name: &str) -> Option<String> {
    let name = HeaderName::try_from(name).ok()?;
    Some(name.as_str().into())
}

fn cookie_text(text: &str) -> String {
    utf8_percent_encode(text, NOT_IN_A_COOKIE).to_string()
}

fn attributes(cookie: &CookieAffinity) -> String {
    let max_age = cookie.max_age.map(|age| age.as_secs().to_string());
    let values = [
        ("Path", cookie.path.as_deref().or(Some("/"))),
        ("Domain", cookie.domain.as_deref()),
        ("Max-Age", max_age.as_deref()),
        ("SameSite", cookie.same_site.as_deref()),
    ];
    let mut attributes = String::new();
    for (name, value) in values {
        if let Some(value) = value {
            attributes.push_str(&format!("; {name}={}", cookie_text(value)));
        }
    }
    if cookie.is_secure {
        attributes.push_str("; Secure");
    }
    attributes + "; HttpOnly"
}

/// Envoy combines the hashes of the variables. The text between them is the same for every request.
fn choose_by_hash(template: &Template, forwarding: &mut RouteAction, origin: &Origin) {
    for variable in template.variables() {
        if let Some(specifier) = hash_of(Lookup::of(variable, origin)) {
            forwarding.hash_policy.push(HashPolicy {
                policy_specifier: Some(specifier),
                terminal: false,
            });
        }
    }
    match &mut forwarding.cluster_specifier {
        Some(ClusterSpecifier::Cluster(name)) => *name = hashed(name),
        Some(ClusterSpecifier::WeightedClusters(split)) => {
            split.random_value_specifier = flag(true).map(RandomValueSpecifier::UseHashPolicy);
            for cluster in &mut split.clusters {
                cluster.name = hashed(&cluster.name);
            }
        }
        _ => {}
    }
}

fn hash_of(lookup: Lookup) -> Option<PolicySpecifier> {
    let header = |name: &str, regex_rewrite| {
        PolicySpecifier::Header(hash_policy::Header {
            header_name: name.into(),
            regex_rewrite,
        })
    };
    if let Some((name, expression)) = lookup.in_header() {
        return Some(header(name, expression));
    }
    Some(match lookup {
        Lookup::EscapedTarget => header(":path", None),
        Lookup::Peer => PolicySpecifier::ConnectionProperties(hash_policy::ConnectionProperties {
            source_ip: true,
        }),
        Lookup::Cookie(name) => PolicySpecifier::Cookie(hash_policy::Cookie {
            name,
            ..Default::default()
        }),
        Lookup::Parameter(name) => {
            PolicySpecifier::QueryParameter(hash_policy::QueryParameter { name })
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn an_attribute_stays_one_attribute() {
        let cookie = CookieAffinity {
            name: "route".into(),
            path: Some("/a; Domain=example.org\r\n".into()),
            domain: Some("example.com".into()),
            same_site: Some("Lax".into()),
            is_secure: true,
            max_age: Some(Duration::from_secs(60)),
            ..CookieAffinity::default()
        };
        assert_eq!(
            attributes(&cookie),
            "; Path=/a%3B%20Domain%3Dexample.org%0D%0A; Domain=example.com; Max-Age=60; \
             SameSite=Lax; Secure; HttpOnly"
        );
        assert_eq!(attributes(&CookieAffinity::default()), "; Path=/; HttpOnly");
    }
}
