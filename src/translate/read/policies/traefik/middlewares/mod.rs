//! The types of Middleware, each with its reader.
//!
//! A reader adds to the stack. If it fails, the route is closed, as Traefik too serves no router
//! with a broken Middleware. A field that no reader's struct has is reported as not honoured.

mod auth;
mod headers;
mod paths;
mod step;
mod traffic;

pub use step::Step;

use super::annotations::Treatment;
use crate::model::Fault;
use crate::model::fault::TraefikFault;
use serde::Deserialize;
use serde_json::Value;

type Outcome = Result<(), Fault>;

pub struct MiddlewareType {
    pub name: &'static str,
    /// How it differs from Traefik's, or else what to do without it.
    pub note: &'static str,
    handling: Handling,
}

#[derive(Clone, Copy)]
enum Handling {
    Read(fn(&mut Step, &Value) -> Outcome),
    Chain,
    Warn,
    Close,
}

impl MiddlewareType {
    pub fn treatment(&self) -> Treatment {
        match self.handling {
            Handling::Read(_) | Handling::Chain => Treatment::Honoured,
            Handling::Warn => Treatment::Reported,
            Handling::Close => Treatment::Closes,
        }
    }
}

const fn line(name: &'static str, handling: Handling, note: &'static str) -> MiddlewareType {
    MiddlewareType {
        name,
        note,
        handling,
    }
}

#[rustfmt::skip]
pub const MIDDLEWARES: &[MiddlewareType] = {
    use Handling::{Chain, Close, Read, Warn};
    &[
        line("addPrefix", Read(paths::add_prefix), ""),
        line("basicAuth", Read(auth::basic_auth), ""),
        line("buffering", Read(traffic::buffering), "only `maxRequestBodyBytes` has an effect"),
        line("chain", Chain, ""),
        line("circuitBreaker", Warn, "remove it, since Envoy leaves out failing endpoints by itself"),
        line("compress", Read(traffic::compress), "the types, the encodings and the least size are fixed"),
        line("contentType", Warn, "have the app send Content-Type"),
        line("digestAuth", Close, "use basicAuth"),
        line("encodedCharacters", Close, "refuse those characters in the app, or with a rule at Cloudflare"),
        line("errors", Read(traffic::errors), "without `statusRewrites` and `{url}`"),
        line("forwardAuth", Read(auth::forward_auth), "`forwardBody` closes"),
        line("grpcWeb", Warn, "have the app speak gRPC-Web"),
        line("headers", Read(headers::read), "`allowedHosts` must list every hostname of the route"),
        line("inFlightReq", Warn, "use rateLimit"),
        line("ipAllowList", Read(auth::ip_allow_list), "on the visitor's real address, whatever `ipStrategy.depth` says"),
        line("ipWhiteList", Read(auth::ip_allow_list), "as `ipAllowList`"),
        line("passTLSClientCert", Close, "use a RoutePolicy's clientCertificate"),
        line("plugin", Close, "use a RoutePolicy, or a rule at Cloudflare"),
        line("rateLimit", Read(traffic::rate_limit), "for each real address, in each Envoy"),
        line("redirectRegex", Read(paths::redirect_regex), ""),
        line("redirectScheme", Read(paths::redirect_scheme), "only to HTTPS on its usual port"),
        line("replacePath", Read(paths::replace_path), ""),
        line("replacePathRegex", Read(paths::replace_path_regex), "`X-Replaced-Path` is sent even if nothing matched"),
        line("retry", Read(traffic::retry), "the waits between attempts are Envoy's"),
        line("stripPrefix", Read(paths::strip_prefix), "it strips whole segments"),
        line("stripPrefixRegex", Read(paths::strip_prefix_regex), "without `X-Forwarded-Prefix`"),
    ]
};

/// Returns the Middlewares that come next, which only a chain has.
pub fn read(mut step: Step, spec: &Value) -> Result<Vec<Member>, Fault> {
    let spec = without_nulls(spec);
    let types: Vec<_> = spec.as_object().into_iter().flatten().collect();
    let [(name, fields)] = types[..] else {
        return Err(TraefikFault::NotOneType.into());
    };
    let refusal = |cure| {
        let name = name.clone();
        TraefikFault::TypeNotHonoured { name, cure }
    };
    let Some(known) = MIDDLEWARES.iter().find(|known| known.name == name) else {
        return Err(refusal("check its spelling, or use a RoutePolicy").into());
    };
    match known.handling {
        Handling::Read(read) => read(&mut step, fields)?,
        Handling::Chain => return Ok(step.parse_guard::<Chain>(fields)?.middlewares),
        Handling::Warn => step.warn_whole(refusal(known.note)),
        Handling::Close => return Err(refusal(known.note).into()),
    }
    Ok(Vec::new())
}

/// The API server drops null fields, but a file can have them.
fn without_nulls(value: &Value) -> Value {
    let Value::Object(fields) = value else {
        return value.clone();
    };
    fields
        .iter()
        .filter(|(_, field)| !field.is_null())
        .map(|(name, field)| (name.clone(), without_nulls(field)))
        .collect()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chain {
    middlewares: Vec<Member>,
}

#[derive(Deserialize)]
pub struct Member {
    pub name: String,
    #[serde(default)]
    pub namespace: String,
}
