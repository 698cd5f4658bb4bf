//! Reads the filters of a rule, or of one of its backends, into their combined effect.

use crate::api::gateway::{self, BackendRef, Filter, HeaderModifier, PathModifier};
use crate::model::fault::GatewayFault;
use crate::model::matcher::TextMatch;
use crate::model::policy::Demand;
use crate::model::route::{Cors, HeaderEdit, HeaderEdits, PathEdit, Redirect, VISITOR_HEADERS};
use crate::model::upstream::Upstream;
use std::sync::Arc;

/// Each request draws one lot out of this many. See [`crate::model::matcher::Matcher::lots`].
pub const MILLION: u32 = 1_000_000;
/// The Gateway API's default for how long a browser may keep the answer to a preflight request.
const DEFAULT_CORS_MAX_AGE_SECONDS: i32 = 5;

/// What a list of filters does, taken together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filters {
    pub edits: HeaderEdits,
    pub redirect: Option<Redirect>,
    pub host: Option<String>,
    pub path: Option<PathEdit>,
    /// Each mirror, with the number of requests in a million that it gets a copy of.
    pub mirrors: Vec<(Upstream, u32)>,
    pub cors: Option<Arc<Cors>>,
    pub demands: Vec<Arc<Demand>>,
}

impl Filters {
    /// Adds the effect of `written`, which run after the filters that are already here.
    ///
    /// `resolve` finds a mirror's backend. A mirror for which it finds none is left out. The
    /// caller adds the demands.
    pub fn followed_by(
        mut self,
        written: &[Filter],
        mut resolve: impl FnMut(&BackendRef) -> Option<Upstream>,
    ) -> Result<Self, GatewayFault> {
        // Middlewares are applied later, to the finished rules.
        for filter in written
            .iter()
            .filter(|filter| filter.middleware().is_none())
        {
            if let Some(modifier) = &filter.request_header_modifier {
                append_edits(&mut self.edits.request, header_edits(modifier)?);
            } else if let Some(modifier) = &filter.response_header_modifier {
                append_edits(&mut self.edits.response, header_edits(modifier)?);
            } else if let Some(written) = &filter.request_redirect {
                self.redirect = Some(redirect(written)?);
            } else if let Some(rewrite) = &filter.url_rewrite {
                if let Some(hostname) = &rewrite.hostname {
                    self.host = Some(hostname.clone());
                }
                if let Some(modifier) = &rewrite.path {
                    self.path = Some(path_edit(modifier)?);
                }
            } else if let Some(mirror) = &filter.request_mirror {
                if let Some(upstream) = resolve(&mirror.backend_ref) {
                    self.mirrors.push((upstream, mirrored_per_million(mirror)));
                }
            } else if let Some(written) = &filter.cors {
                self.cors = Some(Arc::new(cors(written)));
            } else if filter.external_auth.is_none() {
                return Err(GatewayFault::UnsupportedFilter {
                    written: filter.r#type.clone(),
                });
            }
        }
        Ok(self)
    }

    /// Whether Envoy can apply these filters of a backend to one of a route's weighted backends.
    ///
    /// Envoy's weighted backends can differ only in headers, and any other edit of the same header
    /// overrides theirs. Such edits come from the rule's filters, and from the visitor's headers.
    pub fn fit_a_weighted_backend(&self, rule_filters: &Self) -> bool {
        let header_edits_alone = Self {
            edits: self.edits.clone(),
            ..Self::default()
        };
        if *self != header_edits_alone {
            return false;
        }
        let edits_a_visitor_header = self
            .edits
            .request
            .iter()
            .any(|edit| VISITOR_HEADERS.contains(&edit.name()));
        !edits_a_visitor_header
            && !share_a_header(&self.edits.request, &rule_filters.edits.request)
            && !share_a_header(&self.edits.response, &rule_filters.edits.response)
    }
}

fn share_a_header(edits: &[HeaderEdit], others: &[HeaderEdit]) -> bool {
    edits
        .iter()
        .any(|edit| others.iter().any(|other| other.name() == edit.name()))
}

/// Envoy removes before it adds, so a removal must also drop the edits before it.
fn append_edits(edits: &mut Vec<HeaderEdit>, later: Vec<HeaderEdit>) {
    for later_edit in &later {
        if let HeaderEdit::Remove(name) = later_edit {
            edits.retain(|edit| edit.name() != name);
        }
    }
    edits.extend(later);
}

fn header_edits(modifier: &HeaderModifier) -> Result<Vec<HeaderEdit>, GatewayFault> {
    let mut edits = Vec::new();
    for name in &modifier.remove {
        edits.push(HeaderEdit::Remove(header_name(name)?));
    }
    for header in &modifier.set {
        let value = header_value(header)?;
        edits.push(HeaderEdit::Set(header_name(&header.name)?, value));
    }
    for header in &modifier.add {
        let value = header_value(header)?;
        edits.push(HeaderEdit::Add(header_name(&header.name)?, value));
    }
    Ok(edits)
}

/// Checks that a filter may edit this header, and returns its name in lower case.
pub fn header_name(written: &str) -> Result<String, GatewayFault> {
    match http::HeaderName::try_from(written) {
        Ok(name) if name == http::header::HOST => Err(GatewayFault::HostHeaderModified),
        Ok(name) => Ok(name.to_string()),
        Err(_) => Err(GatewayFault::InvalidHeaderName {
            written: written.into(),
        }),
    }
}

fn header_value(header: &gateway::Header) -> Result<String, GatewayFault> {
    if http::HeaderValue::from_bytes(header.value.as_bytes()).is_err() {
        return Err(GatewayFault::InvalidHeaderValue {
            name: header.name.clone(),
        });
    }
    Ok(header.value.clone())
}

fn redirect(written: &gateway::Redirect) -> Result<Redirect, GatewayFault> {
    let status = written.status_code.unwrap_or(302);
    if !matches!(status, 301 | 302 | 303 | 307 | 308) {
        return Err(GatewayFault::InvalidRedirectStatus { status });
    }
    Ok(Redirect {
        status: status as u16,
        scheme: written.scheme.clone(),
        host: written.hostname.clone(),
        port: written.port.and_then(|port| port.try_into().ok()),
        path: written.path.as_ref().map(path_edit).transpose()?,
    })
}

fn path_edit(written: &PathModifier) -> Result<PathEdit, GatewayFault> {
    match (&written.replace_full_path, &written.replace_prefix_match) {
        (Some(path), None) if path.is_empty() => Ok(PathEdit::Whole("/".into())),
        (Some(path), None) => Ok(PathEdit::Whole(replacement_path(path)?)),
        (None, Some(prefix)) => {
            let prefix = prefix.trim_end_matches('/');
            Ok(PathEdit::Prefix(replacement_path(prefix)?))
        }
        _ => Err(GatewayFault::UnknownPathModifier {
            written: written.r#type.clone(),
        }),
    }
}

pub fn replacement_path(path: &str) -> Result<String, GatewayFault> {
    let is_absolute = path.is_empty() || path.starts_with('/');
    let is_encoded = path.bytes().all(|byte| byte.is_ascii_graphic());
    if is_absolute && is_encoded {
        Ok(path.into())
    } else {
        Err(GatewayFault::InvalidReplacementPath {
            written: path.into(),
        })
    }
}

fn mirrored_per_million(mirror: &gateway::Mirror) -> u32 {
    match &mirror.fraction {
        Some(fraction) => per_million(fraction.numerator, fraction.denominator.unwrap_or(100)),
        None => per_million(mirror.percent.unwrap_or(100), 100),
    }
}

/// A part that is larger than the whole counts as the whole.
fn per_million(part: u32, whole: u32) -> u32 {
    if whole == 0 {
        return 0;
    }
    let part = u64::from(part.min(whole));
    (part * u64::from(MILLION) / u64::from(whole)) as u32
}

pub fn cors(written: &gateway::Cors) -> Cors {
    let origins = written.allow_origins.iter();
    Cors {
        origins: origins.map(|origin| cors_origin(origin)).collect(),
        credentials: written.allow_credentials,
        methods: written.allow_methods.clone(),
        headers: written.allow_headers.clone(),
        exposed: written.expose_headers.clone(),
        max_age: written.max_age.unwrap_or(DEFAULT_CORS_MAX_AGE_SECONDS),
    }
}

/// Matches an origin as a browser sends it: in lower case, and without the scheme's usual port.
fn cors_origin(written: &str) -> TextMatch {
    let lower_case = written.to_ascii_lowercase();
    let usual_port = if lower_case.starts_with("https:") {
        ":443"
    } else {
        ":80"
    };
    let origin = lower_case.strip_suffix(usual_port).unwrap_or(&lower_case);
    match origin.split_once('*') {
        Some((scheme, domain)) if !scheme.is_empty() => {
            let scheme = regex_syntax::escape(scheme);
            let domain = regex_syntax::escape(domain);
            TextMatch::Regex(format!("{scheme}[^/:]+{domain}"))
        }
        _ => TextMatch::Exact(origin.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(yaml: &str) -> Result<Filters, GatewayFault> {
        let written: Vec<Filter> = serde_saphyr::from_str(yaml).unwrap();
        Filters::default().followed_by(&written, |_| None)
    }

    #[test]
    fn a_removal_drops_the_earlier_edits_of_its_header() {
        let yaml = "[{requestHeaderModifier: {set: [{name: A, value: a}, {name: B, value: b}]}}, \
                     {requestHeaderModifier: {remove: [a]}}]";
        let expected = [
            HeaderEdit::Set("b".into(), "b".into()),
            HeaderEdit::Remove("a".into()),
        ];
        assert_eq!(read(yaml).unwrap().edits.request, expected);
    }

    #[test]
    fn a_later_rewrite_keeps_what_it_does_not_name() {
        let yaml = "[{urlRewrite: {hostname: a.test, path: {replaceFullPath: /a}}}, \
                     {urlRewrite: {path: {replacePrefixMatch: /b/}}}]";
        let filters = read(yaml).unwrap();
        assert_eq!(filters.host.as_deref(), Some("a.test"));
        assert_eq!(filters.path, Some(PathEdit::Prefix("/b".into())));
    }

    #[test]
    fn a_filter_that_cannot_be_served_is_refused() {
        let cases = [
            ("type: ExtensionRef", "filter ExtensionRef is not supported"),
            ("requestHeaderModifier: {remove: [Host]}", "Host cannot"),
            (
                "requestHeaderModifier: {remove: [a b]}",
                "not a header name",
            ),
            (
                r#"responseHeaderModifier: {add: [{name: a, value: "\n"}]}"#,
                "holds a control character",
            ),
            (
                "requestRedirect: {statusCode: 200}",
                "not a redirect status",
            ),
            ("urlRewrite: {path: {replaceFullPath: a}}", "not a path"),
            ("urlRewrite: {path: {replaceFullPath: /a b}}", "not a path"),
            ("urlRewrite: {path: {type: Other}}", "Other is not known"),
        ];
        for (yaml, expected) in cases {
            let message = read(&format!("- {yaml}")).unwrap_err().to_string();
            assert!(message.contains(expected), "{yaml}: {message}");
        }
    }

    #[test]
    fn only_header_edits_that_nothing_overrides_fit_a_weighted_backend() {
        let rule_filters = read("- requestHeaderModifier: {remove: [a]}").unwrap();
        let cases = [
            ("[]", true),
            ("- requestHeaderModifier: {remove: [b]}", true),
            ("- responseHeaderModifier: {remove: [a]}", true),
            ("- requestHeaderModifier: {remove: [a]}", false),
            ("- requestHeaderModifier: {remove: [x-real-ip]}", false),
            ("- urlRewrite: {hostname: a.test}", false),
        ];
        for (yaml, expected) in cases {
            let fits = read(yaml).unwrap().fit_a_weighted_backend(&rule_filters);
            assert_eq!(fits, expected, "{yaml}");
        }
    }

    #[test]
    fn a_mirror_gets_its_share_of_a_million() {
        let cases = [
            ("{}", MILLION),
            ("percent: 25", 250_000),
            ("percent: 200", MILLION),
            ("fraction: {numerator: 1}", 10_000),
            ("fraction: {numerator: 1, denominator: 3}", 333_333),
            ("fraction: {numerator: 1, denominator: 0}", 0),
        ];
        for (yaml, expected) in cases {
            let mirror = serde_saphyr::from_str(yaml).unwrap();
            assert_eq!(mirrored_per_million(&mirror), expected, "{yaml}");
        }
    }

    #[test]
    fn an_origin_is_matched_as_a_browser_sends_it() {
        let exact = |origin: &str| TextMatch::Exact(origin.into());
        let cases = [
            ("*", exact("*")),
            ("HTTPS://A.test:443", exact("https://a.test")),
            ("http://a.test:80", exact("http://a.test")),
            ("https://a.test:80", exact("https://a.test:80")),
            (
                "https://*.test",
                TextMatch::Regex(r"https://[^/:]+\.test".into()),
            ),
        ];
        for (written, expected) in cases {
            assert_eq!(cors_origin(written), expected, "{written}");
        }
    }
}
