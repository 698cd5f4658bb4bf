//! One field of a policy that guards nothing, and what it does to a rule. A rule has one value for
//! each, so the first to set it wins.

use crate::model::policy::{Affinity, Compression, ErrorPages, RateLimit, Retries, Rewrite};
use crate::model::route::{Action, Cors, Forward, HeaderEdit, Rule};
use crate::model::upstream::{Tls, Upstream};
use std::sync::Arc;
use std::time::Duration;

/// It keeps the method and the body.
const HTTPS_REDIRECT_STATUS: u16 = 308;

#[derive(PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "camelCase")]
pub enum Setting {
    RateLimit(RateLimit),
    #[strum(serialize = "maxBodySize")]
    MaxBody(u64),
    #[strum(serialize = "timeouts.connect")]
    ConnectTimeout(Duration),
    #[strum(serialize = "timeouts.idle")]
    IdleTimeout(Duration),
    #[strum(serialize = "timeouts.request")]
    RequestTimeout(Duration),
    Retries(Retries),
    HttpsRedirect(bool),
    /// It changes no rule, and gets one of its own.
    AppRoot(String),
    Rewrite(Rewrite),
    #[strum(serialize = "request header")]
    RequestHeader(HeaderEdit),
    #[strum(serialize = "response header")]
    ResponseHeader(HeaderEdit),
    Cors(Arc<Cors>),
    Compression(bool),
    ErrorPages(Vec<ErrorPages>),
    Affinity(Affinity),
    Backend(Dialling),
}

#[derive(PartialEq)]
pub struct Dialling {
    /// With none, it stays as the Service or the route has it.
    pub http2: Option<bool>,
    pub tls: Option<Tls>,
}

impl Setting {
    fn header(&self) -> Option<&str> {
        match self {
            Self::RequestHeader(edit) | Self::ResponseHeader(edit) => Some(edit.name()),
            _ => None,
        }
    }

    pub fn field(&self) -> String {
        let field: &str = self.into();
        match self.header() {
            Some(name) => format!("{field} {name}"),
            None => field.into(),
        }
    }

    pub fn competes_with(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
            && self.header() == other.header()
    }

    /// Whether the rule's own object has set this field, by an annotation or a filter.
    pub fn is_set_on(&self, rule: &Rule) -> bool {
        let no_policy = Arc::default();
        let policy = rule.policy.as_ref().unwrap_or(&no_policy);
        let no_forward = Forward::default();
        let forward = match &rule.action {
            Action::Forward(forward) => forward,
            _ => &no_forward,
        };
        let destinations = forward.destinations.iter();
        let mut transports = destinations
            .filter_map(|destination| destination.upstream.as_ref())
            .map(|upstream| &upstream.transport);
        let has_header = |edits: &[HeaderEdit], templates: &[(String, _)], name: &str| {
            let fixed = edits.iter().map(HeaderEdit::name);
            let mut names = fixed.chain(templates.iter().map(|(name, _)| name.as_str()));
            names.any(|other| other.eq_ignore_ascii_case(name))
        };
        match self {
            Self::RateLimit(_) => !policy.rate_limits.is_empty(),
            Self::MaxBody(_) => policy.max_body.is_some(),
            Self::ConnectTimeout(_) => {
                transports.any(|transport| transport.connect_timeout.is_some())
            }
            Self::IdleTimeout(_) => policy.idle_timeout.is_some(),
            Self::RequestTimeout(_) => forward.timeout.is_some(),
            Self::Retries(_) => policy.retries.is_some() || forward.retry.is_some(),
            Self::HttpsRedirect(is_on) => !is_on && policy.https_redirect.is_some(),
            Self::AppRoot(_) => false,
            Self::Rewrite(_) => !policy.rewrites.is_empty() || forward.path.is_some(),
            Self::RequestHeader(edit) => {
                has_header(&rule.edits.request, &policy.request_headers, edit.name())
            }
            Self::ResponseHeader(edit) => {
                has_header(&rule.edits.response, &policy.response_headers, edit.name())
            }
            Self::Cors(_) => rule.cors.is_some(),
            Self::Compression(is_on) => !is_on && policy.compression.is_some(),
            Self::ErrorPages(_) => !policy.error_pages.is_empty(),
            Self::Affinity(_) => policy.affinity.is_some(),
            // A Service's appProtocol is only a default. A check of the certificate must stay.
            Self::Backend(_) => {
                transports.any(|transport| transport.tls.as_ref().is_some_and(|tls| tls.verify))
            }
        }
    }

    pub fn apply(&self, rule: &mut Rule) {
        match self {
            Self::RateLimit(limit) => rule.policy_mut().rate_limits.push(limit.clone()),
            Self::MaxBody(bytes) => rule.policy_mut().max_body = Some(*bytes),
            Self::ConnectTimeout(time) => {
                for upstream in upstreams(rule) {
                    upstream.transport.connect_timeout = Some(*time);
                }
            }
            Self::IdleTimeout(time) => rule.policy_mut().idle_timeout = Some(*time),
            Self::RequestTimeout(time) => {
                if let Action::Forward(forward) = &mut rule.action {
                    forward.timeout = Some(*time);
                }
            }
            Self::Retries(retries) => rule.policy_mut().retries = Some(retries.clone()),
            Self::HttpsRedirect(true) => {
                let status = &mut rule.policy_mut().https_redirect;
                status.get_or_insert(HTTPS_REDIRECT_STATUS);
            }
            Self::Rewrite(rewrite) => rule.policy_mut().rewrites.push(rewrite.clone()),
            Self::RequestHeader(edit) => rule.edits.request.push(edit.clone()),
            Self::ResponseHeader(edit) => rule.edits.response.push(edit.clone()),
            Self::Cors(cors) => rule.cors = Some(cors.clone()),
            Self::Compression(true) => {
                let compression = &mut rule.policy_mut().compression;
                compression.get_or_insert_with(Compression::default);
            }
            Self::ErrorPages(pages) => rule.policy_mut().error_pages.clone_from(pages),
            Self::Affinity(affinity) => rule.policy_mut().affinity = Some(affinity.clone()),
            Self::Backend(dialling) => {
                for upstream in upstreams(rule) {
                    dialling.apply(upstream);
                }
            }
            Self::HttpsRedirect(false) | Self::Compression(false) | Self::AppRoot(_) => {}
        }
    }
}

impl Dialling {
    fn apply(&self, upstream: &mut Upstream) {
        let transport = &mut upstream.transport;
        transport.http2 = self.http2.unwrap_or(transport.http2);
        let identity = transport.tls.take().and_then(|tls| tls.identity);
        let Some(mut tls) = self.tls.clone() else {
            return;
        };
        tls.identity = identity;
        if tls.verify && tls.server_name.is_none() {
            let service = upstream.target.named_service();
            tls.server_name = Some(match upstream.target.external_host() {
                Some(host) => host.into(),
                None => format!("{}.{}.svc", service.name, service.namespace),
            });
        }
        transport.tls = Some(tls);
    }
}

fn upstreams(rule: &mut Rule) -> impl Iterator<Item = &mut Upstream> {
    let destinations = match &mut rule.action {
        Action::Forward(forward) => &mut forward.destinations[..],
        _ => &mut [],
    };
    let destinations = destinations.iter_mut();
    destinations.filter_map(|destination| destination.upstream.as_mut())
}
