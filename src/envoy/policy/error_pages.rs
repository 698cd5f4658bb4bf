//! Error pages. The script fetches a page straight from its backend's cluster. So no route leads
//! there, and the request is never routed a second time.

use super::rewrite::url_text;
use crate::model::policy::{ErrorPages, Policy};
use crate::model::route::{Action, Rule};
use serde::Serialize;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

#[derive(Serialize)]
pub struct Pages {
    statuses: Vec<RangeInclusive<u16>>,
    cluster: String,
    path: String,
    /// The script adds those that tell of the request.
    headers: BTreeMap<&'static str, String>,
}

pub fn wishes(rule: &Rule, policy: &Policy) -> Vec<Pages> {
    let all_pages = policy.error_pages.iter();
    all_pages.map(|pages| wish(rule, pages)).collect()
}

fn wish(rule: &Rule, pages: &ErrorPages) -> Pages {
    let object = &rule.source.key;
    let mut headers = BTreeMap::from([
        // The visitor's Host replaces this, unless a guard has refused the request.
        (":authority", "error-pages".into()),
        ("x-namespace", object.namespace.to_string()),
        ("x-ingress-name", object.name.to_string()),
    ]);
    if let Action::Forward(forward) = &rule.action
        && let Some(destination) = forward.destinations.first()
        && let Some(upstream) = &destination.upstream
    {
        let target = &upstream.target;
        headers.insert("x-service-name", url_text(&target.named_service().name));
        headers.insert("x-service-port", target.port.to_string());
    }
    Pages {
        statuses: pages.statuses.clone(),
        cluster: pages.upstream.name(),
        path: format!("/{}", url_text(pages.path.trim_start_matches('/'))),
        headers,
    }
}
