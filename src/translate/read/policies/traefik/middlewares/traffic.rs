//! The Middlewares that shape traffic: rateLimit, buffering, retry, compress and errors.

use super::super::paths::as_sent;
use super::Outcome;
use super::auth::IpStrategy;
use super::step::{Step, invalid};
use crate::model::fault::TraefikFault;
use crate::model::policy::{Compression, ErrorPages, RateLimit, Retries};
use crate::model::upstream::Upstream;
use crate::model::{Fault, Key};
use crate::translate::read::backends::PortRef;
use crate::translate::read::grants;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde_json::Value;
use std::ops::RangeInclusive;
use std::time::Duration;

const PERIODS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_hours(24);
/// People behind Cloudflare count by one of these to get at the visitor's address.
const ADDRESS_HEADERS: [&str; 4] = [
    "cf-connecting-ip",
    "true-client-ip",
    "x-forwarded-for",
    "x-real-ip",
];
const NEVER_COMPRESSED: [&str; 2] = ["text/event-stream", "application/grpc"];
const MAX_ATTEMPTS: u32 = 100;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rate {
    average: u32,
    period: Option<IntOrString>,
    burst: u32,
    source_criterion: SourceCriterion,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SourceCriterion {
    ip_strategy: IpStrategy,
    request_header_name: String,
    request_host: bool,
}

pub fn rate_limit(step: &mut Step, fields: &Value) -> Outcome {
    let written: Rate = step.parse(fields)?;
    let source = &written.source_criterion;
    let header = source.request_header_name.to_ascii_lowercase();
    if !header.is_empty() && !ADDRESS_HEADERS.contains(&header.as_str()) {
        step.warn_of_field("sourceCriterion.requestHeaderName");
    }
    if source.request_host {
        step.warn_of_field("sourceCriterion.requestHost");
    }
    if source.ip_strategy.ipv6_subnet.is_some() {
        step.warn_of_field("sourceCriterion.ipStrategy.ipv6Subnet");
    }
    if written.average > 0 {
        let limit = RateLimit {
            requests: written.average,
            period: period(written.period)?,
            burst: written.burst.max(1),
        };
        step.stack().policy.rate_limits.push(limit);
    }
    Ok(())
}

/// A bare number is of seconds, and none or zero is one second.
fn period(written: Option<IntOrString>) -> Result<Duration, Fault> {
    let text = match written {
        None => "0".into(),
        Some(IntOrString::Int(seconds)) => seconds.to_string(),
        Some(IntOrString::String(text)) => text,
    };
    let seconds = text.parse().map(Duration::from_secs);
    match seconds.or_else(|_| humantime::parse_duration(&text)) {
        Ok(Duration::ZERO) => Ok(Duration::from_secs(1)),
        Ok(period) if PERIODS.contains(&period) => Ok(period),
        _ => Err(invalid("period", "write a time up to 24h, such as 1m")),
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Buffering {
    max_request_body_bytes: i64,
    max_response_body_bytes: i64,
    // These say when Traefik moves a body to disk. Envoy streams it.
    #[serde(rename = "memRequestBodyBytes")]
    _mem_request_body_bytes: i64,
    #[serde(rename = "memResponseBodyBytes")]
    _mem_response_body_bytes: i64,
}

pub fn buffering(step: &mut Step, fields: &Value) -> Outcome {
    let written: Buffering = step.parse(fields)?;
    if written.max_response_body_bytes > 0 {
        step.warn_of_field("maxResponseBodyBytes");
    }
    if let Ok(limit @ 1..) = u64::try_from(written.max_request_body_bytes) {
        let max_body = &mut step.stack().policy.max_body;
        *max_body = Some(max_body.map_or(limit, |earlier| earlier.min(limit)));
    }
    Ok(())
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Retry {
    attempts: u32,
    status: Vec<String>,
    retry_non_idempotent_method: bool,
}

pub fn retry(step: &mut Step, fields: &Value) -> Outcome {
    let written: Retry = step.parse(fields)?;
    if written.attempts == 0 {
        return Err(invalid("attempts", "write 1 or more"));
    }
    let statuses = statuses(&written.status)?;
    step.stack().policy.retries = Some(Retries {
        count: written.attempts.min(MAX_ATTEMPTS) - 1,
        statuses: statuses.into_iter().flatten().collect(),
        repeats_any_method: written.retry_non_idempotent_method,
    });
    Ok(())
}

/// Each entry is a status or a range such as `500-599`, or several with commas between.
fn statuses(written: &[String]) -> Result<Vec<RangeInclusive<u16>>, Fault> {
    let mut ranges = Vec::new();
    for entry in written.iter().flat_map(|entry| entry.split(',')) {
        let (first, last) = entry.split_once('-').unwrap_or((entry, entry));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first @ 100..), Ok(last @ ..=599)) if first <= last => ranges.push(first..=last),
            _ => return Err(invalid("status", "write one such as 404 or 500-599")),
        }
    }
    Ok(ranges)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Compress {
    excluded_content_types: Vec<String>,
}

pub fn compress(step: &mut Step, fields: &Value) -> Outcome {
    let written: Compress = step.parse(fields)?;
    let mut excluded = written.excluded_content_types.iter();
    if !excluded.all(|media_type| NEVER_COMPRESSED.contains(&media_type.as_str())) {
        step.warn_of_field("excludedContentTypes");
    }
    step.stack().policy.compression = Some(Compression::default());
    Ok(())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Errors {
    status: Vec<String>,
    service: PagesService,
    query: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PagesService {
    kind: Option<String>,
    namespace: Option<String>,
    name: String,
    port: IntOrString,
}

/// Pages that cannot be had are only reported, since the status stays what it was.
pub fn errors(step: &mut Step, fields: &Value) -> Outcome {
    let written: Errors = step.parse(fields)?;
    let statuses = statuses(&written.status)?;
    if written.query.contains("{url}") {
        let field = "query".into();
        let cure = "remove {url}, or use forwardAuth's authSigninURL for a login".into();
        step.warn_whole(TraefikFault::InvalidField { field, cure });
        return Ok(());
    }
    let query = written.query.replace("{originalStatus}", "{status}");
    let parts = query.trim_start_matches('/').splitn(2, '?').map(as_sent);
    let path = format!("/{}", parts.collect::<Vec<_>>().join("?"));
    match pages_backend(step, &written.service) {
        Ok(upstream) => step.stack().policy.error_pages.push(ErrorPages {
            statuses,
            upstream,
            path,
        }),
        Err(fault) => step.warn_whole(fault),
    }
    Ok(())
}

fn pages_backend(step: &mut Step, written: &PagesService) -> Result<Upstream, Fault> {
    if written.kind.as_ref().is_some_and(|kind| kind != "Service") {
        return Err(invalid("service.kind", "name a Service"));
    }
    let namespace = written.namespace.as_deref().unwrap_or(&step.key.namespace);
    let service = Key::new(namespace, &written.name);
    // A tenant's ExternalName reaches any Service, but for those that lead into the node.
    let reader = &step.walk.reader;
    if reader.settings.trusts(&service) {
        if service.namespace == step.key.namespace {
            step.need_consent("calls a Service of edgepod's namespace")?;
        } else {
            grants::permit(reader.snapshot, step.walk.user, "Service", &service)?;
        }
    }
    let port = match &written.port {
        IntOrString::Int(number) => PortRef::Number(*number),
        IntOrString::String(name) => PortRef::Name(name),
    };
    step.walk.reader.backends.upstream(service, port)
}
