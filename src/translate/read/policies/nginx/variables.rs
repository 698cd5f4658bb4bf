//! Text with nginx's variables in it.

use super::values::{self, unsupported};
use crate::model::fault::ForeignFault;
use crate::model::policy::{Piece, Template, Variable};
use crate::model::{Fault, Key};
use crate::translate::read::ingress::paths::percent_encode;
use crate::translate::read::ingress::written::WrittenPath;

/// The variables that tell of the request, besides `$http_*`, `$cookie_*` and `$arg_*`.
pub const OF_REQUEST: [(&str, Variable); 20] = [
    ("scheme", Variable::Scheme),
    ("pass_access_scheme", Variable::Scheme),
    ("request_method", Variable::Method),
    ("host", Variable::Host),
    ("server_name", Variable::Host),
    ("http_host", Variable::Authority),
    ("best_http_host", Variable::Authority),
    ("uri", Variable::Path),
    ("document_uri", Variable::Path),
    ("args", Variable::Query),
    ("query_string", Variable::Query),
    ("is_args", Variable::QueryMark),
    ("request_uri", Variable::Target),
    ("escaped_request_uri", Variable::EscapedTarget),
    ("remote_addr", Variable::Address),
    ("binary_remote_addr", Variable::Address),
    ("proxy_add_x_forwarded_for", Variable::Address),
    ("the_real_ip", Variable::Address),
    ("req_id", Variable::RequestId),
    ("request_id", Variable::RequestId),
];

/// The variables that tell of the Ingress's rule.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum OfRule {
    Namespace,
    IngressName,
    ServiceName,
    ServicePort,
    LocationPath,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Text(Vec<Part>);

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Piece(Piece),
    OfRule(OfRule),
}

impl Text {
    pub fn parse(written: &str) -> Result<Self, Fault> {
        Self::with_groups(written, None)
    }

    pub fn fixed(text: &str) -> Result<Self, Fault> {
        let text = values::line(text)?.into();
        Ok(Self(vec![Part::Piece(Piece::Text(text))]))
    }

    /// `groups` is how many the pattern has that the text goes with.
    fn with_groups(written: &str, groups: Option<usize>) -> Result<Self, Fault> {
        let mut parts = Vec::new();
        let mut rest = values::line(written)?;
        while !rest.is_empty() {
            let Some(after_dollar) = rest.strip_prefix('$') else {
                let (text, after) = rest.split_at(rest.find('$').unwrap_or(rest.len()));
                parts.push(Part::Piece(Piece::Text(text.into())));
                rest = after;
                continue;
            };
            let (name, after) = split_name(after_dollar);
            rest = after;
            match (name.parse::<u8>(), groups) {
                // In nginx, a group that the pattern lacks is empty.
                (Ok(group), Some(groups)) if usize::from(group) > groups => {}
                (Ok(group @ 1..=9), Some(_)) => parts.push(variable(Variable::Capture(group))),
                _ => parts.push(part(name)?),
            }
        }
        Ok(Self(parts))
    }

    /// A rule that a snippet makes has no `path` in the Ingress.
    pub fn fill(&self, ingress: &Key, path: Option<&WrittenPath>) -> Template {
        let pieces = self.0.iter().map(|part| match part {
            Part::Piece(piece) => piece.clone(),
            Part::OfRule(which) => Piece::Text(percent_encode(&which.value(ingress, path))),
        });
        Template(pieces.collect())
    }

    fn into_template(self) -> Result<Template, Fault> {
        let pieces = self.0.into_iter().map(|part| match part {
            Part::Piece(piece) => Ok(piece),
            Part::OfRule(_) => Err(unsupported(
                "the variables of an Ingress's rule work only in the backend's headers; \
                 write the value out",
            )),
        });
        Ok(Template(pieces.collect::<Result<_, _>>()?))
    }
}

/// Text whose variables all tell of the request.
pub fn template(written: &str) -> Result<Template, Fault> {
    Text::parse(written)?.into_template()
}

/// The same, with `$1` to `$9` for the groups of a pattern.
pub fn replacement(written: &str, groups: usize) -> Result<Template, Fault> {
    Text::with_groups(written, Some(groups))?.into_template()
}

pub fn is_url(written: &str) -> bool {
    let schemes = ["http://", "https://", "$scheme", "${scheme}"];
    schemes.iter().any(|scheme| written.starts_with(scheme))
}

/// Puts the request's scheme and host before a path, as nginx does in a redirect. A path that a
/// visitor begins with two slashes then still leads to this host.
pub fn on_this_host(path: Template) -> Template {
    let mut pieces = vec![
        Piece::Variable(Variable::Scheme),
        Piece::Text("://".into()),
        Piece::Variable(Variable::Authority),
    ];
    pieces.extend(path.0);
    Template(pieces)
}

/// Where a redirect leads.
pub fn location(written: &str) -> Result<Template, Fault> {
    if is_url(written) {
        template(written)
    } else if written.starts_with('/') {
        Ok(on_this_host(template(written)?))
    } else {
        Err(values::expected("a URL, or a path that begins with /"))
    }
}

/// Splits what follows a `$` into the variable's name and the rest.
fn split_name(text: &str) -> (&str, &str) {
    if let Some(braced) = text.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
        return braced;
    }
    if text.starts_with(|first: char| first.is_ascii_digit()) {
        return text.split_at(1);
    }
    let end = text.find(|character| !is_name_character(character));
    text.split_at(end.unwrap_or(text.len()))
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn variable(variable: Variable) -> Part {
    Part::Piece(Piece::Variable(variable))
}

fn part(name: &str) -> Result<Part, Fault> {
    if let Some((_, known)) = OF_REQUEST.into_iter().find(|(known, _)| *known == name) {
        return Ok(variable(known));
    }
    if let Ok(of_rule) = name.parse() {
        return Ok(Part::OfRule(of_rule));
    }
    let header = |name: &str| Variable::Header(name.to_ascii_lowercase().replace('_', "-"));
    let is_name = |rest: &str| !rest.is_empty() && rest.chars().all(is_name_character);
    match name.split_once('_').filter(|(_, rest)| is_name(rest)) {
        Some(("http", rest)) => Ok(variable(header(rest))),
        Some(("content", "type" | "length")) => Ok(variable(header(name))),
        Some(("cookie", rest)) => Ok(variable(Variable::Cookie(rest.into()))),
        Some(("arg", rest)) => Ok(variable(Variable::QueryParameter(rest.into()))),
        _ => Err(ForeignFault::UnknownVariable { name: name.into() }.into()),
    }
}

impl OfRule {
    fn value(self, ingress: &Key, path: Option<&WrittenPath>) -> String {
        let service = path.and_then(|path| path.backend.service.clone());
        let service = service.unwrap_or_default();
        let port = service.port.unwrap_or_default();
        match self {
            Self::Namespace => ingress.namespace.to_string(),
            Self::IngressName => ingress.name.to_string(),
            Self::ServiceName => service.name,
            Self::ServicePort => match port.number {
                Some(number) => number.to_string(),
                None => port.name.unwrap_or_default(),
            },
            Self::LocationPath => path.map_or("", |path| path.text).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use itertools::Itertools;

    fn shown(template: Result<Template, Fault>) -> Option<String> {
        let pieces = template.ok()?.0.into_iter().map(|piece| match piece {
            Piece::Text(text) => text,
            Piece::Variable(variable) => format!("<{variable:?}>"),
        });
        Some(pieces.into_iter().join(""))
    }

    #[test]
    fn variables_are_told_from_text() {
        let cases = [
            ("$scheme://$host/a%20", Some("<Scheme>://<Host>/a%20")),
            ("${request_uri}x", Some("<Target>x")),
            ("$http_X_Api_Key", Some("<Header(\"x-api-key\")>")),
            ("$cookie_a_b;", Some("<Cookie(\"a_b\")>;")),
            ("$hostname", None),
            ("${http_a)%}", None),
            ("${host", None),
            ("$namespace", None),
            ("$1", None),
            ("a$", None),
            ("a\r\nb", None),
        ];
        for (written, expected) in cases {
            assert_eq!(shown(template(written)).as_deref(), expected, "{written}");
        }
    }

    #[test]
    fn a_group_has_one_digit_and_is_empty_if_the_pattern_lacks_it() {
        let expected = "/<Capture(1)>0/";
        assert_eq!(shown(replacement("/$10/$2", 1)).unwrap(), expected);
    }
}
