//! An HTTPRoute's rules: matches, backends and timeouts.

use super::filters::{Filters, unsupported};
use crate::api::gateway::{BackendRef, GROUP, HttpMatch, HttpRoute, HttpRule, NamedMatch};
use crate::model::route::{Action, Destination, Forward, HeaderEdits, Matcher, PathMatch, Rule, TextMatch};
use crate::model::{Fault, Key, Source, upstream::Upstream};
use crate::translate::{Metadata, Pass, backends::PortRef};
use std::sync::Arc;
use std::time::Duration;

#[derive(Default)]
pub struct Rules {
    pub rules: Vec<Arc<Rule>>,
    /// One for each rule that cannot be served as written.
    pub invalid: Vec<Fault>,
    pub unresolved: Option<Fault>,
}

pub fn translate(pass: &mut Pass, source: &Source, route: &HttpRoute) -> Rules {
    let mut out = Rules::default();
    let every_request = [HttpMatch::default()];
    for (index, rule) in route.spec.rules.iter().enumerate() {
        let matches = if rule.matches.is_empty() { &every_request } else { rule.matches.as_slice() };
        let (matchers, outcome) = match matches.iter().map(matcher).collect::<Result<Vec<_>, _>>() {
            Ok(matchers) => (matchers, action(pass, source, rule, &mut out.unresolved)),
            Err(fault) => (Vec::new(), Err(fault)),
        };
        // Such a rule answers 500: were it skipped, its requests would reach a wider rule without its filters.
        let (edits, action) = outcome.unwrap_or_else(|fault| {
            out.invalid.push(Fault::new(&fault.reason, format!("Dropped Rule {index}: {fault}")));
            (HeaderEdits::default(), Action::Respond(500))
        });
        for matcher in matchers {
            let (created, position) = (route.metadata.created(), out.rules.len());
            out.rules.push(Arc::new(Rule {
                source: source.clone(),
                created,
                position,
                matcher,
                edits: edits.clone(),
                action: action.clone(),
            }));
        }
    }
    out
}

fn matcher(written: &HttpMatch) -> Result<Matcher, Fault> {
    let path = written.path.clone().unwrap_or_default();
    let value = path.value.unwrap_or_else(|| "/".into());
    let path = match path.r#type.as_deref().unwrap_or("PathPrefix") {
        "PathPrefix" => PathMatch::segments(&value),
        "Exact" => PathMatch::Exact(value),
        "RegularExpression" => PathMatch::Regex(value),
        other => return Err(unsupported(format!("path type {other} is not known"))),
    };
    Ok(Matcher {
        path,
        method: written.method.clone(),
        headers: named(&written.headers, str::to_ascii_lowercase)?,
        query: named(&written.query_params, str::to_owned)?,
    })
}

/// Of two matches on one name, only the first counts.
fn named(written: &[NamedMatch], spell: fn(&str) -> String) -> Result<Vec<(String, TextMatch)>, Fault> {
    let mut matches: Vec<(String, TextMatch)> = Vec::new();
    for NamedMatch { r#type, name, value } in written {
        let text = match r#type.as_deref().unwrap_or("Exact") {
            "Exact" => TextMatch::Exact(value.clone()),
            "RegularExpression" => TextMatch::Regex(value.clone()),
            other => return Err(unsupported(format!("match type {other} is not known"))),
        };
        let name = spell(name);
        if matches.iter().all(|(seen, _)| *seen != name) {
            matches.push((name, text));
        }
    }
    Ok(matches)
}

fn action(
    pass: &mut Pass,
    source: &Source,
    rule: &HttpRule,
    unresolved: &mut Option<Fault>,
) -> Result<(HeaderEdits, Action), Fault> {
    let filters = Filters::read(&rule.filters)?;
    if let Some(redirect) = filters.redirect {
        return Ok((filters.edits, Action::Redirect(redirect)));
    }
    let mut destinations = Vec::new();
    for backend in &rule.backend_refs {
        let edits = Filters::read(&backend.filters)?.only_headers()?;
        let upstream = upstream(pass, source, backend).map_err(|fault| unresolved.get_or_insert(fault)).ok();
        let weight = u32::try_from(backend.weight.unwrap_or(1)).unwrap_or_default();
        if weight > 0 {
            destinations.push(Destination { upstream, weight, edits });
        }
    }
    if destinations.iter().all(|destination| destination.upstream.is_none()) {
        return Ok((filters.edits, Action::Respond(500)));
    }
    let timeouts = rule.timeouts.clone().unwrap_or_default();
    let (timeout, attempt_timeout) = (duration(timeouts.request)?, duration(timeouts.backend_request)?);
    Ok((
        filters.edits,
        Action::Forward(Forward { destinations, host: filters.host, path: filters.path, timeout, attempt_timeout }),
    ))
}

fn duration(text: Option<String>) -> Result<Option<Duration>, Fault> {
    text.map(|text| {
        humantime::parse_duration(&text).map_err(|_| unsupported(format!("{text:?} is not a time such as 30s")))
    })
    .transpose()
}

fn upstream(pass: &mut Pass, source: &Source, backend: &BackendRef) -> Result<Upstream, Fault> {
    let kind = backend.kind.as_deref().unwrap_or("Service");
    if backend.group.as_deref().is_some_and(|group| !group.is_empty()) || kind != "Service" {
        return Err(Fault::new(
            "InvalidKind",
            format!("backend {} is a {kind}; name a Service of the core group", backend.name),
        ));
    }
    let service = Key::new(backend.namespace.as_deref().unwrap_or(&source.key.namespace), &backend.name);
    if service.namespace != source.key.namespace && !is_granted(pass, source, &service) {
        let message = format!(
            "Service {service} is in another namespace; add a ReferenceGrant there for HTTPRoutes from {}",
            source.key.namespace
        );
        return Err(Fault::new("RefNotPermitted", message));
    }
    pass.backends.upstream(service, PortRef::Number(backend.port.unwrap_or_default()))
}

fn is_granted(pass: &Pass, from: &Source, service: &Key) -> bool {
    let grants = pass.snapshot.reference_grants.range(Key::new(&service.namespace, "")..);
    grants.take_while(|(key, _)| key.namespace == service.namespace).any(|(_, grant)| {
        grant
            .spec
            .from
            .iter()
            .any(|it| it.group == GROUP && it.kind == from.kind.name() && *it.namespace == *from.key.namespace)
            && grant.spec.to.iter().any(|it| {
                it.group.is_empty()
                    && it.kind == "Service"
                    && it.name.as_deref().is_none_or(|name| *name == *service.name)
            })
    })
}
