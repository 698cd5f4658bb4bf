//! Applications and reusable policies, as the API spells them. No I/O.

use crate::api::access_policy::AccessSpec;
use crate::cloudflare::compare::{items, text};
use crate::model::hostname::Host;
use crate::model::matcher::PathMatch;
use crate::model::range;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::iter;

const DEFAULT_SESSION: &str = "24h";
/// How the name of a bypass application begins. No hostname can.
const BYPASS_PREFIX: &str = "bypass:";

/// What one of a hostname's applications is for. Cloudflare asks the one with the longest path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Login,
    /// It lets everyone in, and gives the origin no token.
    Bypass,
}

impl Purpose {
    pub fn of(application: &Value) -> Self {
        if text(&application["name"]).starts_with(BYPASS_PREFIX) {
            Self::Bypass
        } else {
            Self::Login
        }
    }

    /// The part of the application's name that comes before the owner mark.
    pub fn label(self, host: &Host) -> String {
        match self {
            Self::Login => host.to_string(),
            Self::Bypass => format!("{BYPASS_PREFIX}{host}"),
        }
    }
}

/// The reusable policies of the login, in order of precedence.
///
/// Service tokens and addresses have one of their own, because Cloudflare lets them in with no login
/// only under the decision `non_identity`. It tries that one first, so the `deny` is for people alone.
pub fn policies(name: &str, spec: &AccessSpec) -> Vec<Value> {
    let allow = spec.allow.clone().unwrap_or_default();
    let mut machines = rules("service_token", "token_id", lower(&allow.service_tokens));
    machines.extend(rules("ip", "ip", ranges(&allow.addresses)));
    let mut people = rules("email", "email", lower(&allow.emails));
    people.extend(rules("email_domain", "domain", lower(&allow.email_domains)));
    people.extend(rules("group", "id", lower(&allow.groups)));

    let mut policies = Vec::new();
    if !machines.is_empty() {
        policies.push(policy(name, "non_identity", &machines));
    }
    // A `require` would not do, since a person would have to match all of its rules.
    if let Some(from) = &spec.login_from {
        let countries = from.countries.iter().map(|code| code.to_uppercase());
        let mut places = rules("geo", "country_code", countries);
        places.extend(rules("ip", "ip", ranges(&from.addresses)));
        let mut elsewhere = policy(name, "deny", &everyone());
        elsewhere["exclude"] = places.into();
        policies.push(elsewhere);
    }
    if !people.is_empty() {
        policies.push(policy(name, "allow", &people));
    }
    policies
}

pub fn bypass_policy(name: &str) -> Value {
    policy(name, "bypass", &everyone())
}

fn policy(name: &str, decision: &str, include: &[Value]) -> Value {
    json!({"name": name, "decision": decision, "include": include})
}

fn everyone() -> [Value; 1] {
    [json!({"everyone": {}})]
}

fn lower(values: &[String]) -> impl Iterator<Item = String> {
    values.iter().map(|value| value.to_lowercase())
}

/// The plan reports a malformed range. Each list names who may pass, so fewer do without it.
fn ranges(written: &[String]) -> impl Iterator<Item = String> {
    let ranges = written.iter().filter_map(|written| range::parse(written));
    ranges.map(|range| range.to_string())
}

/// One rule for each distinct value, in order.
fn rules(rule: &str, field: &str, values: impl Iterator<Item = String>) -> Vec<Value> {
    let values: BTreeSet<String> = values.collect();
    values
        .into_iter()
        .map(|value| json!({rule: {field: value}}))
        .collect()
}

/// What a policy wants of each hostname's application for one purpose.
pub struct Design<'a> {
    pub purpose: Purpose,
    /// The empty one stands for the whole hostname.
    pub paths: Vec<&'a str>,
    pub session_duration: Option<&'a str>,
    /// In order of precedence.
    pub policy_ids: Vec<Value>,
}

impl Design<'_> {
    pub fn application(&self, name: &str, host: &Host) -> Value {
        let policies: Vec<_> = self
            .policy_ids
            .iter()
            .enumerate()
            .map(|(index, id)| json!({"id": id, "precedence": index + 1}))
            .collect();
        let uris = self.paths.iter().map(|path| format!("{host}{path}"));
        let destinations: Vec<_> = uris
            .clone()
            .map(|uri| json!({"type": "public", "uri": uri}))
            .collect();
        json!({
            "name": name,
            "type": "self_hosted",
            "domain": uris.min(),
            "destinations": destinations,
            "session_duration": self.session_duration.unwrap_or(DEFAULT_SESSION),
            "policies": policies,
        })
    }

    /// Whether ours would take requests from `application`, which has one of our paths or one above.
    pub fn would_displace(&self, application: &Value, host: &Host) -> bool {
        paths_at(application, host).any(|theirs| {
            let stem = PathMatch::segments(theirs.trim_end_matches('*'));
            self.paths.iter().any(|ours| match *ours {
                "" => theirs.is_empty(),
                ours => stem.may_cover(&PathMatch::segments(ours)),
            })
        })
    }

    /// Whether `application` has one of our very paths. Cloudflare gives none to two applications.
    pub fn collides_with(&self, application: &Value, host: &Host) -> bool {
        paths_at(application, host).any(|path| self.paths.contains(&path))
    }
}

/// The hostname of an application that edgepod made.
pub fn host_of(application: &Value) -> &str {
    let mut parts = text(&application["domain"]).split('/');
    parts.next().unwrap_or_default()
}

/// Whether an application is for exactly this hostname, or for some of its paths.
pub fn is_at(application: &Value, host: &Host) -> bool {
    paths_at(application, host).next().is_some()
}

/// The application's paths at the hostname, with no final slash.
fn paths_at<'a>(application: &'a Value, host: &Host) -> impl Iterator<Item = &'a str> {
    let destinations = items(&application["destinations"]).iter();
    let uris = destinations.map(|destination| &destination["uri"]);
    let uris = iter::once(&application["domain"]).chain(uris).map(text);
    uris.filter_map(move |uri| {
        let (name, path) = uri.split_at(uri.find('/').unwrap_or(uri.len()));
        let is_host = name.eq_ignore_ascii_case(host.as_str());
        is_host.then(|| path.trim_end_matches('/'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_application_is_displaced_from_its_own_path_and_those_below() {
        let host = Host::parse(Some("a.example.com")).unwrap();
        let cases = [
            (json!({"domain": "A.example.com/"}), "", true),
            (
                json!({"destinations": [{"uri": "a.example.com"}]}),
                "",
                true,
            ),
            (json!({"domain": "a.example.com/admin"}), "", false),
            (json!({"domain": "*.example.com"}), "", false),
            (json!({"domain": "a.example.com"}), "/api", true),
            (json!({"domain": "a.example.com/api/*"}), "/api/hooks", true),
            (json!({"domain": "a.example.com/api/admin"}), "/api", false),
            (json!({"domain": "a.example.com/ap"}), "/api", false),
        ];
        for (application, path, expected) in cases {
            let design = Design {
                purpose: Purpose::Login,
                paths: vec![path],
                session_duration: None,
                policy_ids: Vec::new(),
            };
            let displaces = design.would_displace(&application, &host);
            assert_eq!(displaces, expected, "{application} {path}");
        }
    }

    #[test]
    fn service_tokens_come_first_in_a_policy_of_their_own() {
        let mut spec = AccessSpec::default();
        spec.allow.get_or_insert_default().emails =
            vec!["Me@example.com".into(), "me@example.com".into()];
        let people = json!({
            "name": "n",
            "decision": "allow",
            "include": [{"email": {"email": "me@example.com"}}],
        });
        assert_eq!(json!(policies("n", &spec)), json!([people]));

        spec.allow.get_or_insert_default().service_tokens = vec!["t".into()];
        let machines = json!({
            "name": "n",
            "decision": "non_identity",
            "include": [{"service_token": {"token_id": "t"}}],
        });
        assert_eq!(json!(policies("n", &spec)), json!([machines, people]));
    }
}
