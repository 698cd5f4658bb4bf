//! What a request must show before its rule acts on it.

use super::Template;
use crate::model::Secret;
use crate::model::upstream::Upstream;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_with::{DisplayFromStr, serde_as};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum Demand {
    Addresses(AddressList),
    Password(Passwords),
    Forward(ForwardAuth),
    Jwt(Jwt),
    Oidc(Oidc),
    ClientCertificate(ClientCertificate),
    /// One of these is enough. A client certificate is never among them.
    AnyOf(Vec<Demand>),
    /// A guard was asked for and cannot be honoured, so no request passes.
    Unmet,
}

impl Demand {
    pub fn unmet() -> Arc<Self> {
        Arc::new(Self::Unmet)
    }

    /// How much of a request's body is needed to judge it.
    pub fn body_limit(&self) -> Option<u16> {
        match self {
            Self::Forward(forward) => forward.body_limit,
            Self::AnyOf(choices) => choices.iter().filter_map(Self::body_limit).max(),
            _ => None,
        }
    }

    /// The servers that are called to judge a request.
    pub fn endpoints(&self) -> Vec<&Endpoint> {
        match self {
            Self::Forward(forward) => vec![&forward.service],
            Self::Oidc(oidc) => vec![&oidc.provider],
            Self::Jwt(Jwt {
                keys: JwtKeys::Remote { server, .. },
                ..
            }) => vec![server],
            Self::AnyOf(choices) => choices.iter().flat_map(Self::endpoints).collect(),
            _ => Vec::new(),
        }
    }

    /// The ways to the same servers, to be changed.
    pub fn upstreams_mut(&mut self) -> Vec<&mut Upstream> {
        match self {
            Self::Forward(forward) => vec![&mut forward.service.upstream],
            Self::Oidc(oidc) => vec![&mut oidc.provider.upstream],
            Self::Jwt(Jwt {
                keys: JwtKeys::Remote { server, .. },
                ..
            }) => vec![&mut server.upstream],
            Self::AnyOf(choices) => choices.iter_mut().flat_map(Self::upstreams_mut).collect(),
            _ => Vec::new(),
        }
    }
}

/// It is held against the visitor's real address.
#[serde_as]
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct AddressList {
    /// With none, every address that is not denied may pass.
    #[serde_as(as = "Vec<DisplayFromStr>")]
    pub allow: Vec<IpNet>,
    #[serde_as(as = "Vec<DisplayFromStr>")]
    pub deny: Vec<IpNet>,
}

impl AddressList {
    pub fn admits(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        let is_in = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
        !is_in(&self.deny) && (self.allow.is_empty() || is_in(&self.allow))
    }
}

/// HTTP's basic authentication.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Passwords {
    pub realm: String,
    /// Each user's hash, as an htpasswd file has it.
    pub hashes: BTreeMap<String, Secret>,
    /// The header that tells the backend who the user is.
    pub user_header: Option<String>,
    /// The backend is not sent the Authorization header.
    pub hides_credentials: bool,
}

/// A server that edgepod calls on a user's behalf. It is resolved as a backend is, and so can be
/// nothing that a backend could not.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Endpoint {
    pub upstream: Upstream,
    /// The Host to send. With none, it is the request's.
    pub authority: Option<String>,
}

/// Another server is asked about each request, and lets it pass by answering 2xx.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct ForwardAuth {
    pub service: Endpoint,
    pub style: AuthStyle,
    /// The path and the query to ask for.
    pub target: Template,
    /// With none, it is the style's usual one.
    pub method: Option<String>,
    /// The visitor's headers that are passed on. With none, all are.
    pub passed_headers: Option<Vec<String>>,
    pub added_headers: Vec<(String, Template)>,
    /// The headers of its answer that the backend is sent. A visitor's own are removed.
    pub returned_headers: Vec<String>,
    /// A regular expression for the names of more such headers.
    pub returned_header_pattern: Option<String>,
    /// The cookies of a 2xx answer that the visitor is sent. With none, all are.
    pub returned_cookies: Option<Vec<String>>,
    pub sign_in: Option<SignIn>,
    /// It is sent the request's body, and a longer one than this is answered with 413.
    pub body_limit: Option<u16>,
    #[serde(default)]
    pub keeps: Keeps,
}

/// What is passed on unchanged, although the style would change it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Keeps {
    /// The service is asked with the request's own method.
    pub method: bool,
    /// A relative Location in a refusal stays relative.
    pub location: bool,
}

/// Whose conventions the call follows. Auth services tell them apart by their headers.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum AuthStyle {
    /// It sends X-Original-URL. Only 401 and 403 refuse, and any other status is a failure.
    Nginx,
    /// It sends X-Forwarded-Uri. A refusal goes to the visitor as it is.
    Traefik,
    /// It sends the request's own method, host and path, and only 200 lets it pass. A refusal goes
    /// to the visitor as it is.
    GatewayApi,
    /// It is called in Envoy's ext_authz protocol, and its answer says which headers to change.
    Grpc,
}

/// Where a visitor goes whom the auth service answers with 401.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct SignIn {
    pub location: Template,
    /// The query parameter that is added to carry the URL which the visitor asked for.
    pub return_parameter: Option<String>,
}

/// A bearer token in the Authorization header.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Jwt {
    pub issuer: String,
    /// With none, any audience will do.
    pub audiences: Vec<String>,
    pub keys: JwtKeys,
    /// Each of these claims must have one of its values.
    pub required_claims: BTreeMap<String, Vec<String>>,
    /// The claim that each header passes to the backend. A visitor's own are removed.
    pub claim_headers: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum JwtKeys {
    /// A JWKS.
    Inline(String),
    Remote {
        server: Box<Endpoint>,
        target: String,
    },
}

/// A login at an OpenID Connect provider, which a cookie remembers.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Oidc {
    pub issuer: String,
    /// The issuer's host.
    pub provider: Endpoint,
    /// Whether the other hosts that the provider names may be the node itself.
    pub may_reach_node: bool,
    pub client_id: String,
    pub client_secret: Secret,
    pub scopes: Vec<String>,
    /// The provider sends the visitor back to this path, which the rule must match.
    pub callback_path: String,
    pub logout_path: Option<String>,
    /// Each of these claims must have one of its values.
    pub required_claims: BTreeMap<String, Vec<String>>,
    /// The claim that each header passes to the backend. A visitor's own are removed.
    pub claim_headers: BTreeMap<String, String>,
}

impl Oidc {
    /// Whether a visitor who has logged in for one is known to the other, which may ask for other
    /// claims.
    pub fn shares_sessions_with(&self, other: &Self) -> bool {
        self.issuer == other.issuer
            && self.provider.upstream.target == other.provider.upstream.target
            && self.client_id == other.client_id
            && self.client_secret == other.client_secret
            && self.scopes == other.scopes
            && self.callback_path == other.callback_path
    }
}

/// It holds for a whole hostname, since TLS comes before any path.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct ClientCertificate {
    /// The name of the roots among the model's certificates.
    pub roots: String,
    /// The backend is told who the client is, in ingress-nginx's `ssl-client-*` headers. This adds
    /// the certificate itself.
    pub passes_certificate: bool,
    /// How many certificates may stand between the client's and a root.
    pub max_intermediates: Option<u32>,
}
