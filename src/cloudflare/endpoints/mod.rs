//! The calls that edgepod makes, each with the words and the permission that explain a refusal.
//!
//! The `cloudflare` crate gives the requests that it has right. Its result types demand fields that
//! the API no longer sends, so results are read into types of our own.

mod access;
mod balancer;
mod tunnel;
mod zone;

pub use access::{AccessCalls, AccessKind};
pub use balancer::{BalancerCalls, Collection};
pub use tunnel::{TunnelCalls, create_tunnel, find_tunnels, list_accounts, list_tunnels};
pub use zone::{
    change_records, list_aliases, list_certificates, list_records, list_zones, records_named,
};

use cloudflare::framework::endpoint::{RequestBody, spec::EndpointSpec};
use http::Method;
use itertools::Itertools;
use serde_json::Value;
use url::form_urlencoded;

pub struct Call<E = Endpoint> {
    pub endpoint: E,
    /// Completes "Cloudflare refused to …".
    pub action: &'static str,
    /// What the token needs for the call, as the dashboard spells it.
    pub permission: &'static str,
}

/// An endpoint that the crate lacks.
pub struct Endpoint {
    method: Method,
    path: String,
    query: Option<String>,
    body: Option<Value>,
}

impl EndpointSpec for Endpoint {
    type JsonResponse = ();
    type ResponseType = ();

    fn method(&self) -> Method {
        self.method.clone()
    }

    fn path(&self) -> String {
        self.path.clone()
    }

    fn query(&self) -> Option<String> {
        self.query.clone()
    }

    fn body(&self) -> Option<RequestBody<'_>> {
        let body = self.body.as_ref()?;
        Some(RequestBody::Json(body.to_string()))
    }
}

impl Call {
    fn new(action: &'static str, permission: &'static str, method: Method, path: &[&str]) -> Self {
        let endpoint = Endpoint {
            method,
            path: path.iter().copied().map(plain_segment).join("/"),
            query: None,
            body: None,
        };
        Self {
            endpoint,
            action,
            permission,
        }
    }

    /// Adds a segment to the path.
    fn at(mut self, segment: &str) -> Self {
        self.endpoint.path.push('/');
        self.endpoint.path.push_str(&plain_segment(segment));
        self
    }

    fn query(mut self, pairs: &[(&str, &str)]) -> Self {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(pairs);
        self.endpoint.query = Some(query.finish());
        self
    }

    fn body(mut self, body: Value) -> Self {
        self.endpoint.body = Some(body);
        self
    }
}

/// Ids come from users' objects, so no segment may reach another endpoint.
fn plain_segment(segment: &str) -> String {
    let is_special = |character: char| !character.is_ascii_alphanumeric() && character != '-';
    segment.replace(is_special, "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_stays_one_segment() {
        let calls = AccessCalls { account: "../a" };
        let call = calls.delete(AccessKind::Policy, "b-1/c?d");
        assert_eq!(call.endpoint.path, "accounts/___a/access/policies/b-1_c_d");
    }
}
