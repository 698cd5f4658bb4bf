//! Reads the fields of a policy that guard nothing. One that is invalid is reported and left out.

use super::parser::Parser;
use super::setting::{Dialling, Setting};
use super::values::{self, duration, given, header_name, header_value, inconsistent, invalid};
use crate::api::gateway;
use crate::api::route_policy::{self as api, Protocol, Wishes};
use crate::model::fault::RoutePolicyFault;
use crate::model::policy::{Affinity, CookieAffinity, ErrorPages, RateLimit, Retries, Rewrite};
use crate::model::route::HeaderEdit;
use crate::model::upstream::Tls;
use crate::model::{Fault, Key, hostname, pattern};
use crate::translate::read::backends::PortRef;
use crate::translate::read::gateway::filters;
use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use std::sync::Arc;
use std::time::Duration;

const DEFAULT_COOKIE_NAME: &str = "route";
/// Envoy fills a bucket no more often than this.
const MIN_RATE_PERIOD: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Collected {
    settings: Vec<Setting>,
    faults: Vec<Fault>,
}

impl Collected {
    fn add(&mut self, field: &str, read: Option<Result<Setting, Fault>>) {
        match read {
            Some(Ok(setting)) => self.settings.push(setting),
            Some(Err(fault)) => self.faults.push(fault.within(field)),
            None => {}
        }
    }

    fn add_time(&mut self, field: &str, written: Option<&String>, wrap: fn(Duration) -> Setting) {
        self.add(field, given(written).map(|text| duration(text).map(wrap)));
    }

    fn add_headers(
        &mut self,
        field: &str,
        written: Option<&api::Headers>,
        wrap: fn(HeaderEdit) -> Setting,
    ) {
        let Some(written) = written else {
            return;
        };
        // A header that is both set and removed is set, as in the Gateway API.
        for (name, value) in written.set.iter().flatten() {
            let edit = header_name(name).and_then(|name| Ok((name, header_value(value)?)));
            let edit = edit.map(|(name, value)| HeaderEdit::Set(name, value));
            self.add(field, Some(edit.map(wrap)));
        }
        for name in written.remove.iter().flatten() {
            let edit = header_name(name).map(HeaderEdit::Remove);
            self.add(field, Some(edit.map(wrap)));
        }
    }
}

pub fn read(parser: &mut Parser, wishes: &Wishes) -> Vec<Setting> {
    let mut all = Collected::default();
    all.add("rateLimit", wishes.rate_limit.as_ref().map(rate_limit));
    all.add("maxBodySize", wishes.max_body_size.as_ref().map(max_body));
    if let Some(timeouts) = &wishes.timeouts {
        let api::Timeouts {
            connect,
            idle,
            request,
        } = timeouts;
        all.add_time("timeouts", connect.as_ref(), Setting::ConnectTimeout);
        all.add_time("timeouts", idle.as_ref(), Setting::IdleTimeout);
        all.add_time("timeouts", request.as_ref(), Setting::RequestTimeout);
    }
    all.add("retries", wishes.retries.as_ref().map(retries));
    all.add("appRoot", given(wishes.app_root.as_ref()).map(app_root));
    all.add("rewrite", wishes.rewrite.as_ref().map(rewrite));
    let request = wishes.request_headers.as_ref();
    all.add_headers("requestHeaders", request, Setting::RequestHeader);
    let response = wishes.response_headers.as_ref();
    all.add_headers("responseHeaders", response, Setting::ResponseHeader);
    all.add("cors", wishes.cors.as_ref().map(cors));
    all.add("affinity", wishes.affinity.as_ref().map(affinity));
    if let Some(written @ [_, ..]) = wishes.error_pages.as_deref() {
        let pages = written.iter().map(|pages| error_pages(parser, pages));
        let pages: Result<_, _> = pages.collect();
        all.add("errorPages", Some(pages.map(Setting::ErrorPages)));
    }
    if let Some(is_on) = wishes.https_redirect {
        all.settings.push(Setting::HttpsRedirect(is_on));
    }
    if let Some(is_on) = wishes.compression {
        all.settings.push(Setting::Compression(is_on));
    }

    parser.faults.extend(all.faults);
    all.settings
}

fn rate_limit(written: &api::RateLimit) -> Result<Setting, Fault> {
    let count = |written| values::number(written, 1..=u32::MAX, "a number above 0");
    let per = given(written.per.as_ref()).unwrap_or("1s");
    let period = duration(per)?;
    if period < MIN_RATE_PERIOD {
        return Err(invalid(per, "a time of 50ms or more"));
    }
    Ok(Setting::RateLimit(RateLimit {
        requests: count(written.requests)?,
        period,
        burst: count(written.burst.unwrap_or(written.requests))?,
    }))
}

fn max_body(written: &IntOrString) -> Result<Setting, Fault> {
    values::size(written).map(Setting::MaxBody)
}

fn retries(written: &api::Retries) -> Result<Setting, Fault> {
    let mut statuses = Vec::new();
    for status in written.statuses.iter().flatten() {
        statuses.push(values::number(*status, 400..=599, "a status from 400 to 599")? as u16);
    }
    Ok(Setting::Retries(Retries {
        count: values::number(written.count, 0..=10, "a count from 0 to 10")?,
        statuses,
        ..Retries::default()
    }))
}

fn app_root(written: &str) -> Result<Setting, Fault> {
    if written == "/" {
        return Err(invalid(written, "another path, since / would never end"));
    }
    values::path(written).map(Setting::AppRoot)
}

fn rewrite(written: &api::Rewrite) -> Result<Setting, Fault> {
    let malformed = |why| RoutePolicyFault::Malformed { why };
    pattern::check(&written.pattern).map_err(malformed)?;
    let compiled = pattern::compile(&written.pattern).map_err(malformed)?;
    let groups = compiled.captures_len() - 1;
    Ok(Setting::Rewrite(Rewrite {
        pattern: written.pattern.clone(),
        replacement: values::replacement(&written.replacement, groups)?,
    }))
}

fn cors(written: &api::Cors) -> Result<Setting, Fault> {
    let list = |written: &Option<Vec<String>>| -> Result<Vec<String>, Fault> {
        let entries = written.iter().flatten();
        entries.map(|entry| header_value(entry)).collect()
    };
    let allow_origins = list(&written.allow_origins)?;
    if allow_origins.is_empty() {
        return Err(inconsistent("name an origin in allowOrigins"));
    }
    let is_origin = |text: &str| {
        let host = text
            .strip_prefix("https://")
            .or(text.strip_prefix("http://"));
        text == "*"
            || host.is_some_and(|host| (1..300).contains(&host.len()) && !host.contains('/'))
    };
    if let Some(other) = allow_origins.iter().find(|text| !is_origin(text)) {
        return Err(invalid(other, "an origin such as https://example.com"));
    }
    Ok(Setting::Cors(Arc::new(filters::cors(&gateway::Cors {
        allow_origins,
        allow_credentials: written.allow_credentials == Some(true),
        allow_methods: list(&written.allow_methods)?,
        allow_headers: list(&written.allow_headers)?,
        expose_headers: list(&written.expose_headers)?,
        max_age: written.max_age,
    }))))
}

fn affinity(written: &api::Affinity) -> Result<Setting, Fault> {
    let name = given(written.cookie.name.as_ref()).unwrap_or(DEFAULT_COOKIE_NAME);
    // A cookie's name is made of the same characters as a header's.
    if http::HeaderName::try_from(name).is_err() {
        return Err(invalid(name, "a cookie's name, such as route"));
    }
    let max_age = given(written.cookie.max_age.as_ref());
    Ok(Setting::Affinity(Affinity::Cookie(CookieAffinity {
        name: name.into(),
        path: Some("/".into()),
        max_age: max_age.map(duration).transpose()?,
        ..CookieAffinity::default()
    })))
}

fn error_pages(parser: &mut Parser, written: &api::ErrorPages) -> Result<ErrorPages, Fault> {
    let path = given(written.path.as_ref()).unwrap_or("/");
    if !path.starts_with('/') || !values::is_encoded(path) {
        return Err(invalid(path, "a path such as /{status}.html"));
    }
    if written.statuses.is_empty() {
        return Err(inconsistent("name a status"));
    }
    let service = Key::new(&parser.source.key.namespace, &written.service.name);
    let port = match &written.service.port {
        IntOrString::Int(number) => PortRef::Number(*number),
        IntOrString::String(name) => PortRef::Name(name),
    };
    let statuses = written.statuses.iter().map(values::statuses);
    Ok(ErrorPages {
        statuses: statuses.try_collect()?,
        upstream: parser.reader.backends.upstream(service, port)?,
        path: path.into(),
    })
}

pub fn backend(parser: &mut Parser, wishes: &Wishes) -> Result<Option<Setting>, Fault> {
    let Some(written) = &wishes.backend else {
        return Ok(None);
    };
    let dialling = dialling(parser, written).map_err(|fault| fault.within("backend"))?;
    Ok(Some(Setting::Backend(dialling)))
}

fn dialling(parser: &mut Parser, written: &api::Backend) -> Result<Dialling, Fault> {
    let is_plain = matches!(
        written.protocol,
        Some(Protocol::Http | Protocol::H2c | Protocol::Grpc)
    );
    let tls = match &written.tls {
        Some(_) if is_plain => return Err(inconsistent("use HTTPS or GRPCS, or remove tls")),
        Some(tls) => Some(backend_tls(parser, tls)?),
        None if written.protocol.is_none() => return Err(inconsistent("write protocol or tls")),
        None if is_plain => None,
        None => Some(Tls::default()),
    };
    let is_http2 = |protocol| !matches!(protocol, Protocol::Http | Protocol::Https);
    Ok(Dialling {
        http2: written.protocol.map(is_http2),
        tls,
    })
}

fn backend_tls(parser: &mut Parser, written: &api::BackendTls) -> Result<Tls, Fault> {
    let mut tls = Tls {
        verify: written.verify.unwrap_or(written.ca_ref.is_some()),
        ..Tls::default()
    };
    if let Some(name) = given(written.server_name.as_ref()) {
        tls.server_name = Some(hostname::normalise(name)?);
    }
    if let Some(ca) = &written.ca_ref
        && tls.verify
    {
        tls.roots = Some(parser.roots(ca)?);
    }
    Ok(tls)
}
