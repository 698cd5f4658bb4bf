//! Reads the ExternalAuth filter into a demand.

use super::backend::Dialer;
use super::filters::replacement_path;
use crate::api::gateway::ExternalAuth;
use crate::model::Fault;
use crate::model::fault::{GatewayFault, RoutePolicyFault};
use crate::model::policy::{
    AuthStyle, Demand, Endpoint, ForwardAuth, Keeps, Piece, Template, Variable,
};
use crate::model::upstream::Upstream;
use std::sync::Arc;

/// A filter that cannot be honoured is reported, and closes its rule.
pub fn demand(dialer: &mut Dialer, written: &ExternalAuth) -> Arc<Demand> {
    match forward_auth(dialer, written) {
        Ok(forward) => Arc::new(Demand::Forward(forward)),
        Err(cause) => {
            let cause = Box::new(cause.within("filter ExternalAuth"));
            let fault = RoutePolicyFault::Closes { cause };
            dialer.reader.fault(dialer.route, fault);
            Demand::unmet()
        }
    }
}

fn forward_auth(dialer: &mut Dialer, written: &ExternalAuth) -> Result<ForwardAuth, Fault> {
    let max_size = written.forward_body.max_size;
    let body_limit = u16::try_from(max_size).map_err(|_| GatewayFault::AuthBodyTooLong)?;
    let mut forward = ForwardAuth {
        service: Endpoint {
            upstream: upstream(dialer, written)?,
            authority: None,
        },
        style: AuthStyle::GatewayApi,
        target: Template(vec![Piece::Variable(Variable::Target)]),
        method: None,
        passed_headers: None,
        added_headers: Vec::new(),
        returned_headers: Vec::new(),
        returned_header_pattern: None,
        returned_cookies: None,
        sign_in: None,
        keeps: Keeps::default(),
        body_limit: Some(body_limit).filter(|limit| *limit > 0),
    };
    match written.protocol.as_str() {
        "HTTP" => {
            let http = &written.http;
            let prefix = replacement_path(http.path.trim_end_matches('/'))?;
            forward.target.0.insert(0, Piece::Text(prefix));
            forward.passed_headers = Some(header_names(&http.allowed_headers)?);
            forward.returned_headers = header_names(&http.allowed_response_headers)?;
        }
        "GRPC" => {
            let allowed = &written.grpc.allowed_headers;
            if !allowed.is_empty() {
                forward.passed_headers = Some(header_names(allowed)?);
            }
            forward.style = AuthStyle::Grpc;
            let Endpoint {
                upstream,
                authority,
            } = &mut forward.service;
            upstream.transport.http2 = true;
            let service = &upstream.target.service;
            *authority = Some(format!("{}.{}.svc", service.name, service.namespace));
        }
        other => {
            let written = other.into();
            return Err(GatewayFault::UnsupportedAuthProtocol { written }.into());
        }
    }
    Ok(forward)
}

/// It is resolved as a backend is, and its fault shows in ResolvedRefs too.
fn upstream(dialer: &mut Dialer, written: &ExternalAuth) -> Result<Upstream, Fault> {
    let earlier = dialer.unresolved.take();
    let upstream = dialer.upstream(&written.backend_ref);
    let fault = dialer.unresolved.take();
    dialer.unresolved = earlier.or(fault.clone());
    upstream.ok_or(fault.unwrap_or(GatewayFault::AuthTlsUnusable.into()))
}

fn header_names(written: &[String]) -> Result<Vec<String>, GatewayFault> {
    let mut names = Vec::new();
    for text in written {
        let Ok(name) = http::HeaderName::try_from(text) else {
            let written = text.clone();
            return Err(GatewayFault::InvalidHeaderName { written });
        };
        // The auth service always gets the Host, and can never change it.
        if name != http::header::HOST {
            names.push(name.to_string());
        }
    }
    Ok(names)
}
