//! A route that needs a client's certificate. The listener's chain checks it, in the handshake.

use super::proto::flag;
use super::{action, headers};
use crate::model::policy::Demand;
use crate::model::route::Rule;
use envoy_types::pb::envoy::config::route::v3::{Route, route_match::TlsContextMatchOptions};

const FORBIDDEN: u16 = 403;

/// Tells the backend who the client is, and returns a route to go before this one.
///
/// That route refuses connections with no certificate. A connection that was made before the chain
/// asked for one stays open while the old chain drains, and may use the same route table.
pub fn demand(rule: &Rule, route: &mut Route) -> Option<Route> {
    let certificate = rule.demands().iter().find_map(|demand| match &**demand {
        Demand::ClientCertificate(certificate) => Some(certificate),
        _ => None,
    })?;
    route.request_headers_to_add.extend([
        headers::set("ssl-client-verify", "SUCCESS"),
        headers::set("ssl-client-subject-dn", "%DOWNSTREAM_PEER_SUBJECT%"),
        headers::set("ssl-client-issuer-dn", "%DOWNSTREAM_PEER_ISSUER%"),
    ]);
    if certificate.passes_certificate {
        let pem = headers::set("ssl-client-cert", "%DOWNSTREAM_PEER_CERT%");
        route.request_headers_to_add.push(pem);
    }

    let mut without_certificate = route.r#match.clone()?;
    without_certificate.tls_context = Some(TlsContextMatchOptions {
        presented: flag(false),
        validated: None,
    });
    Some(Route {
        r#match: Some(without_certificate),
        action: Some(action::respond(FORBIDDEN)),
        ..Route::default()
    })
}
