//! The redirect to HTTPS: twins that take a route's plain requests, and have none of its guards.

use super::narrowed;
use super::script::{self, Wishes};
use crate::envoy::dialled::HTTPS_PORT;
use crate::envoy::table::Frame;
use crate::envoy::{action, matcher};
use crate::model::matcher::{PathMatch, TextMatch};
use crate::model::policy::Policy;
use crate::model::route::Redirect;
use envoy_types::pb::envoy::config::route::v3::{HeaderMatcher, Route, route::Action};

/// Let's Encrypt asks here by plain HTTP, before there is a certificate.
const ACME_CHALLENGES: &str = r"/\.well-known/acme-challenge/\C*";
const WITH_A_PORT: &str = r".*:\d+";

pub fn redirects(policy: &Policy, route: &Route, frame: &Frame) -> Vec<Route> {
    let Some(status) = policy.https_redirect else {
        return Vec::new();
    };
    if frame.is_secure {
        return Vec::new();
    }
    let to_port = |port| {
        let mut twin = Route {
            r#match: route.r#match.clone(),
            action: Some(redirect(status, port, frame)),
            ..Default::default()
        };
        let headers = &mut twin.r#match.get_or_insert_default().headers;
        headers.extend(plain_requests());
        script::ask(&Wishes::about_logging(policy), &mut twin, frame);
        twin
    };

    let is_lan = frame.dialled.is_none() && !frame.origin.is_fed_by_cloudflared();
    if !is_lan {
        return vec![to_port(frame.https_port)];
    }
    // A visitor on the LAN has dialled the node's own port, or else port 80 of a Service before it.
    let with_a_port = matcher::header(":authority", &TextMatch::Regex(WITH_A_PORT.into()));
    let to_node = to_port(frame.https_port.or(Some(HTTPS_PORT)));
    vec![narrowed(&to_node, with_a_port), to_port(None)]
}

fn plain_requests() -> [HeaderMatcher; 2] {
    let is_plain = matcher::header("x-forwarded-proto", &TextMatch::Exact("http".into()));
    let is_no_challenge = HeaderMatcher {
        invert_match: true,
        ..matcher::header(":path", &TextMatch::Regex(ACME_CHALLENGES.into()))
    };
    [is_plain, is_no_challenge]
}

fn redirect(status: u16, port: Option<u16>, frame: &Frame) -> Action {
    let redirect = Redirect {
        status,
        scheme: Some("https".into()),
        host: None,
        port,
        path: None,
    };
    let mut encoded = action::redirection(&redirect, &PathMatch::Fallback, frame.dialled);
    // Unless it is given a port, Envoy keeps the one that the visitor named.
    if let (None, Some(port)) = (frame.dialled, port) {
        encoded.port_redirect = port.into();
    }
    Action::Redirect(encoded)
}
