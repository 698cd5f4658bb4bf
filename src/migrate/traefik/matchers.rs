//! Gives a rule's match its meaning, as a list of cases.
//!
//! ```text
//! Host(`a`) && (Path(`/x`) || !Method(`GET`))  ─▶  a /x
//!                                                  a /, with a gap: it cannot negate
//! ```
//!
//! Together the cases take at least what Traefik does. One with no gap takes no more.

use super::case::{Case, Path};
use super::patterns::{self, MAX_LENGTH, Pattern};
use super::syntax::{self, Expression};
use crate::migrate::obstacle::Obstacle;
use crate::migrate::private_ranges::is_private;
use crate::model::hostname::Host;
use crate::model::matcher::TextMatch;
use http::{HeaderName, HeaderValue};
use itertools::Itertools;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

const MAX_CASES: usize = 256;
const MAX_NAME_LENGTH: usize = 256;
const METHODS: [&str; 9] = [
    "GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH",
];
/// What browsers percent-encode in a path. Traefik decodes it before it matches, and Envoy does not.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');

/// The syntax in which a rule is written. With none named, a `{name}` is taken for a variable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    Two,
    Three,
    Either,
}

type Cases = Result<Vec<Case>, Obstacle>;

pub fn cases(text: &str, version: Version) -> Cases {
    let cases = version.holding(&syntax::parse(text)?)?;
    if cases.is_empty() {
        return Err(Obstacle::Contradiction);
    }
    Ok(cases)
}

impl Version {
    /// The cases in which the expression holds.
    fn holding(self, expression: &Expression) -> Cases {
        match expression {
            Expression::Call { name, arguments } => self.call(name, arguments),
            Expression::Not(inner) => self.failing(inner),
            Expression::All(terms) => all(terms.iter().map(|term| self.holding(term))),
            Expression::Any(terms) => any(terms.iter().map(|term| self.holding(term))),
        }
    }

    /// The cases in which it does not.
    fn failing(self, expression: &Expression) -> Cases {
        match expression {
            Expression::Call { name, arguments } => Ok(vec![negated(self.call(name, arguments)?)]),
            Expression::Not(inner) => self.holding(inner),
            Expression::All(terms) => any(terms.iter().map(|term| self.failing(term))),
            Expression::Any(terms) => all(terms.iter().map(|term| self.failing(term))),
        }
    }

    /// Version 2 takes several values where version 3 takes one.
    fn call(self, name: &str, arguments: &[String]) -> Cases {
        let each = |read: &dyn Fn(&str) -> Cases| any(arguments.iter().map(|value| read(value)));
        let pairs = |read: fn(&str, &str) -> Case| {
            let pairs = arguments.iter().tuples();
            all(pairs.map(|(name, value)| Ok(vec![read(name, value)])))
        };
        let is_paired = arguments.len().is_multiple_of(2);
        match (name.to_ascii_lowercase().as_str(), arguments) {
            (_, []) => Err(unknown(name)),
            ("host" | "hostheader", _) => each(&host),
            ("hostregexp", _) => each(&|value| Ok(self.host_pattern(value))),
            ("path", _) => each(&|value| Ok(vec![self.path(value, Path::Exact, "$")])),
            ("pathprefix", _) => each(&|value| Ok(vec![self.path(value, Path::Prefix, "")])),
            ("pathregexp", [pattern]) => Ok(vec![path_pattern(pattern)]),
            ("method", _) => each(&|value| Ok(vec![method(value)])),
            ("header" | "headers", _) if is_paired => pairs(header),
            ("headerregexp" | "headersregexp", _) if is_paired => pairs(header_pattern),
            ("query", [first, ..]) if self != Self::Three && first.contains('=') => {
                all(arguments.iter().map(|pair| Ok(vec![old_query(pair)])))
            }
            ("query" | "queryregexp", [name]) => Ok(vec![query(name, "")]),
            ("query", [name, value]) => Ok(vec![query(name, value)]),
            ("queryregexp", [name, pattern]) => Ok(vec![query_pattern(name, pattern)]),
            ("clientip", ranges) => Ok(vec![client_address(ranges)]),
            _ => Err(unknown(name)),
        }
    }

    fn is_template(self, text: &str) -> bool {
        self != Self::Three && patterns::has_variable(text)
    }

    fn host_pattern(self, written: &str) -> Vec<Case> {
        let pattern = if self == Self::Two || self.is_template(written) {
            let pattern = patterns::from_template(&written.to_ascii_lowercase(), "[^.]+");
            pattern.map(|pattern| format!("^{pattern}$"))
        } else {
            Some(written.to_owned())
        };
        let Some(hosts) = pattern.as_deref().and_then(patterns::hosts) else {
            return vec![unmatchable("hostname", written)];
        };
        let mut cases = Vec::new();
        for (host, host_pattern) in hosts {
            // No DNS record could be made for a pattern that has no domain.
            let base = if host.is_any() && host_pattern.is_some() {
                unmatchable("hostname", written)
            } else {
                Case::default()
            };
            cases.push(Case {
                host,
                host_pattern,
                ..base
            });
        }
        cases
    }

    /// `end` is what follows the pattern of a template.
    fn path(self, written: &str, kind: fn(String) -> Path, end: &str) -> Case {
        if self.is_template(written) {
            return match patterns::from_template(written, "[^/]+") {
                Some(pattern) => path_pattern(&format!("^{pattern}{end}")),
                None => unmatchable("path", written),
            };
        }
        let path = utf8_percent_encode(written, ENCODED).to_string();
        // It must still fit once it is escaped for a regular expression.
        if !path.starts_with('/') || path.len() > MAX_LENGTH / 3 {
            return unmatchable("path", written);
        }
        Case {
            path: kind(path),
            ..Case::default()
        }
    }
}

fn any(choices: impl Iterator<Item = Cases>) -> Cases {
    let mut cases = Vec::new();
    for choice in choices {
        cases.extend(choice?);
        require_few(&cases)?;
    }
    Ok(cases)
}

fn all(terms: impl Iterator<Item = Cases>) -> Cases {
    let mut cases = vec![Case::default()];
    for term in terms {
        let term = term?;
        let pairs = cases.iter().cartesian_product(&term);
        let joined = pairs.filter_map(|(case, other)| case.and(other));
        cases = joined.take(MAX_CASES + 1).collect();
        require_few(&cases)?;
    }
    Ok(cases)
}

fn require_few(cases: &[Case]) -> Result<(), Obstacle> {
    if cases.len() > MAX_CASES {
        return Err(Obstacle::TooManyCases { limit: MAX_CASES });
    }
    Ok(())
}

/// Of what is negated only paths are remembered, so that a rule for them is known not to overlap.
fn negated(cases: Vec<Case>) -> Case {
    let mut negation = Case::unsaid(Obstacle::Negation);
    for case in cases {
        if case.gap.is_none() && case.path != Case::default().path {
            negation.except.push(case.path);
        }
    }
    negation
}

fn unknown(name: &str) -> Obstacle {
    Obstacle::UnknownMatcher { name: name.into() }
}

fn unmatchable(what: &'static str, written: &str) -> Case {
    let written = written.into();
    Case::unsaid(Obstacle::Unmatchable { what, written })
}

/// Traefik's `*` stands for one label, and the Gateway API's for any number.
fn host(written: &str) -> Cases {
    let invalid = || Obstacle::InvalidHost {
        written: written.into(),
    };
    let host = Host::parse(Some(written)).map_err(|_| invalid())?;
    let mut case = Case::default();
    match host.wildcard_suffix() {
        _ if written.trim().is_empty() => return Err(invalid()),
        Some("") => {}
        // An HTTPRoute's hostname can have no underscore.
        _ if host.as_str().contains('_') => {
            let pattern = patterns::escape(host.as_str()).replace(r"\*", "[^.]+");
            case = unmatchable("hostname", written);
            case.host_pattern = Pattern::new(&format!("^{pattern}$"));
        }
        Some(suffix) => {
            case.host_pattern = Pattern::new(&format!("^[^.]+{}$", patterns::escape(suffix)));
            case.host = host;
        }
        None => case.host = host,
    }
    Ok(vec![case])
}

fn path_pattern(written: &str) -> Case {
    let would_be_encoded = utf8_percent_encode(written, ENCODED).to_string() != written;
    match Pattern::new(written) {
        Some(pattern) if !would_be_encoded => Case {
            path: Path::Pattern(pattern),
            ..Case::default()
        },
        _ => unmatchable("path", written),
    }
}

fn method(written: &str) -> Case {
    let method = written.to_ascii_uppercase();
    if !METHODS.contains(&method.as_str()) {
        return unmatchable("method", written);
    }
    Case {
        method: Some(method),
        ..Case::default()
    }
}

fn header(name: &str, value: &str) -> Case {
    header_case(name, exact(value))
}

fn header_pattern(name: &str, pattern: &str) -> Case {
    header_case(name, sought(pattern))
}

/// Go keeps the Host out of a request's headers, so Traefik never finds it there.
fn header_case(name: &str, value: Option<TextMatch>) -> Case {
    match value {
        Some(value) if is_name(name) && !name.eq_ignore_ascii_case("host") => Case {
            headers: vec![(name.to_ascii_lowercase(), value)],
            ..Case::default()
        },
        _ => unmatchable("header", name),
    }
}

/// Envoy does not decode a parameter before it compares it.
fn query(name: &str, value: &str) -> Case {
    let is_unreserved = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
    if !value.bytes().all(is_unreserved) {
        return unmatchable("query parameter", name);
    }
    query_case(name, exact(value))
}

fn query_pattern(name: &str, pattern: &str) -> Case {
    query_case(name, sought(pattern))
}

/// In version 2 a parameter is `name=value`, and an empty value stands for any.
fn old_query(pair: &str) -> Case {
    match pair.split_once('=') {
        Some((name, "")) => query_pattern(name, "^"),
        Some((name, value)) if patterns::has_variable(value) => {
            let pattern = patterns::from_template(value, ".*");
            query_case(name, pattern.and_then(|text| sought(&format!("^{text}$"))))
        }
        Some((name, value)) => query(name, value),
        None => unmatchable("query parameter", pair),
    }
}

fn query_case(name: &str, value: Option<TextMatch>) -> Case {
    match value {
        Some(value) if is_name(name) => Case {
            query: vec![(name.into(), value)],
            ..Case::default()
        },
        _ => unmatchable("query parameter", name),
    }
}

fn client_address(ranges: &[String]) -> Case {
    if !ranges.iter().all(|range| is_private(range)) {
        return Case::unsaid(Obstacle::ClientIp);
    }
    Case {
        is_for_lan: true,
        ..Case::default()
    }
}

fn is_name(name: &str) -> bool {
    name.len() <= MAX_NAME_LENGTH && HeaderName::try_from(name).is_ok()
}

/// An HTTPRoute's value cannot be empty.
fn exact(value: &str) -> Option<TextMatch> {
    if value.is_empty() {
        return sought("^$");
    }
    let fits = value.len() <= MAX_LENGTH && HeaderValue::try_from(value).is_ok();
    fits.then(|| TextMatch::Exact(value.into()))
}

fn sought(pattern: &str) -> Option<TextMatch> {
    Some(TextMatch::Regex(Pattern::new(pattern)?.whole))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outline(case: &Case) -> String {
        let mut words = vec![case.host.to_string()];
        words.extend(case.host_pattern.iter().map(Pattern::for_host_header));
        words.push(match &case.path {
            Path::Prefix(prefix) => prefix.clone(),
            Path::Exact(path) => format!("={path}"),
            Path::Pattern(pattern) => format!("~{}", pattern.whole),
        });
        words.extend(case.method.clone());
        for (mark, conditions) in [("", &case.headers), ("?", &case.query)] {
            for (name, value) in conditions {
                words.push(match value {
                    TextMatch::Exact(value) => format!("{mark}{name}={value}"),
                    TextMatch::Regex(pattern) => format!("{mark}{name}~{pattern}"),
                });
            }
        }
        if case.is_for_lan {
            words.push("LAN".into());
        }
        if case.gap.is_some() {
            words.push("GAP".into());
        }
        words.join(" ")
    }

    /// Each line is a rule, an arrow, and its cases.
    fn assert_table(version: Version, table: &str) {
        for line in table.lines().filter(|line| !line.trim().is_empty()) {
            let (rule, expected) = line.split_once(" => ").unwrap();
            let found = match cases(rule, version) {
                Ok(cases) => cases.iter().map(outline).join(" ; "),
                Err(obstacle) => obstacle.to_string(),
            };
            assert_eq!(found, expected, "{rule}");
        }
    }

    #[test]
    fn version_3_is_read() {
        let table = r"
            Host(`A.com.`) => a.com /
            (Host(`a.com`) || Host(`b.com`)) && PathPrefix(`/x`) => a.com /x ; b.com /x
            Host(`a.com`) || Host(`b.com`) && Path(`/x y`) => a.com / ; b.com =/x%20y
            PathPrefix(`/a`) && PathPrefix(`/a/b`) && method(`post`) => * /a/b POST
            Path(`/{id}`) => * =/{id}
            PathRegexp(`^/v[0-9]+`) => * ~^/v[0-9]+\C*
            PathRegexp(`\.png$|^/img`) => * ~\C*(?:\.png$|^/img)\C*
            Header(`X-A`, `b`) && HeaderRegexp(`X-C`, `^d$`) => * / x-a=b x-c~^d$
            Query(`a`, `b`) && Query(`c`) && QueryRegexp(`d`, `e`) => * / ?a=b ?c~^$ ?d~\C*e\C*
            !!Host(`a.com`) => a.com /
        ";
        assert_table(Version::Three, table);
    }

    #[test]
    fn version_2_is_read_unless_version_3_is_named() {
        let table = r"
            Host(`a.com`, `b.com`) && Method(`GET`, `PUT`) => a.com / GET ; a.com / PUT ; b.com / GET ; b.com / PUT
            Path(`/u/{id:[0-9]{2}}/{rest}`) => * ~^/u/(?:[0-9]{2})/(?:[^/]+)$
            PathPrefix(`/a`, `/{b}`) => * /a ; * ~^/(?:[^/]+)\C*
            Headers(`A`, `b`) && HeadersRegexp(`C`, `^d`) => * / a=b c~^d\C*
            Query(`a=b`, `c=`) => * / ?a=b ?c~^\C*
            HostRegexp(`{any:.+}`) => * /
            HostRegexp(`{sub:.+}.a.com`) => *.a.com /
            HostRegexp(`{sub}.a.com`) => *.a.com (?i)(?:[^.]+)\.a\.com\.?(?::\d+)? /
        ";
        assert_table(Version::Two, table);
        assert_table(Version::Either, table);
    }

    #[test]
    fn a_wildcard_is_no_wider_than_its_pattern() {
        let table = r"
            HostRegexp(`.+`) => * /
            HostRegexp(`^.+\.a\.com$`) => *.a.com /
            HostRegexp(`^www\.a\.com$`) => www.a.com /
            HostRegexp(`^(.+\.)?a\.com$`) => a.com / ; *.a.com /
            HostRegexp(`^[a-z]{2}\.a\.com$`) => *.a.com (?i)[a-z]{2}\.a\.com\.?(?::\d+)? /
            Host(`*.a.com`) => *.a.com (?i)[^.]+\.a\.com\.?(?::\d+)? /
            HostRegexp(`^[a-z]+\.a\.com$`) && Host(`x.a.com`) => x.a.com /
            HostRegexp(`^x\.a\.com$|^y\.b\.com$`) => * (?i)(?:(?:)x\.a\.com(?:)|(?:)y\.b\.com(?:))\.?(?::\d+)? / GAP
        ";
        assert_table(Version::Either, table);
    }

    #[test]
    fn what_an_http_route_cannot_say_leaves_a_gap() {
        let table = r"
            Host(`a.com`) && !PathPrefix(`/x`) => a.com / GAP
            !(Path(`/x`) && Path(`/y`)) => * / GAP ; * / GAP
            Path(`/x`) || ClientIP(`192.0.2.1`) => * =/x ; * / GAP
            Host(`a.com`) && ClientIP(`10.0.0.0/8`) => a.com / LAN
            PathPrefix(`/x`) && PathRegexp(`y$`) => * /x GAP
            Header(`a`, `b`) && Header(`A`, `c`) => * / a=b GAP
            Host(`a.com`) && Method(`PROPFIND`) => a.com / GAP
            Host(`a.com`) && PathRegexp(`(?!x)`) => a.com / GAP
            Host(`a.com`) && Header(`a b`, `c`) => a.com / GAP
            Host(`a.com`) && Host(`b.com`) => no request can match it; remove it
            Header(`a`) => Header is no matcher of Traefik's, or has the wrong number of values; correct it
        ";
        assert_table(Version::Either, table);
    }

    #[test]
    fn alternatives_cannot_multiply_without_end() {
        let pairs = (0..40).map(|index| format!("(Header(`a{index}`, `b`) || Query(`c{index}`))"));
        let found = cases(&{ pairs }.join(" && "), Version::Three);
        assert_eq!(found, Err(Obstacle::TooManyCases { limit: MAX_CASES }));
    }
}
