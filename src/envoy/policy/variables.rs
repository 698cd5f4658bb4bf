//! Turns templates into Envoy's format strings. The script notes each variable in metadata before
//! anything edits the request, and the format string reads it from there.

use super::METADATA;
use super::rewrite::{Step, can_capture, note, take_notes};
use crate::envoy::headers::{CONNECTING_IP, literal};
use crate::envoy::matcher;
use crate::model::Origin;
use crate::model::matcher::PathMatch;
use crate::model::policy::{Piece, Template, Variable};
use crate::model::route::Rule;
use envoy_types::pb::envoy::r#type::matcher::v3::RegexMatchAndSubstitute;
use envoy_types::pb::google::protobuf::Any;
use serde::Serialize;
use std::collections::BTreeMap;

/// Where the script finds a variable's value.
#[derive(Clone, PartialEq, Serialize)]
#[serde(tag = "kind", content = "name", rename_all = "snake_case")]
pub enum Lookup {
    Header(String),
    Host,
    Path,
    Query,
    QueryMark,
    EscapedTarget,
    Peer,
    Cookie(String),
    Parameter(String),
    /// A filter before the script has noted it, unless it is empty.
    Capture(u8),
}

impl Lookup {
    pub fn of(variable: &Variable, origin: &Origin) -> Self {
        let header = |name: &str| Self::Header(name.to_ascii_lowercase());
        match variable {
            Variable::Scheme => header("x-forwarded-proto"),
            Variable::Method => header(":method"),
            Variable::Host => Self::Host,
            Variable::Authority => header(":authority"),
            Variable::Path => Self::Path,
            Variable::Query => Self::Query,
            Variable::QueryMark => Self::QueryMark,
            Variable::Target => header(":path"),
            Variable::EscapedTarget => Self::EscapedTarget,
            Variable::Address if origin.is_fed_by_cloudflared() => header(CONNECTING_IP),
            Variable::Address => Self::Peer,
            Variable::RequestId => header("x-request-id"),
            Variable::Header(name) if name.eq_ignore_ascii_case("host") => header(":authority"),
            Variable::Header(name) => header(name),
            Variable::Cookie(name) => Self::Cookie(name.clone()),
            Variable::QueryParameter(name) => Self::Parameter(name.clone()),
            Variable::Capture(group) => Self::Capture(*group),
        }
    }

    /// The header that has the value, and what to cut out of that, for use without the script.
    pub fn in_header(&self) -> Option<(&str, Option<RegexMatchAndSubstitute>)> {
        let cutting = |pattern| {
            Some(RegexMatchAndSubstitute {
                pattern: Some(matcher::regex(pattern)),
                substitution: String::new(),
            })
        };
        match self {
            Self::Header(name) => Some((name, None)),
            Self::Host => Some((":authority", cutting(r":\d+$"))),
            Self::Path => Some((":path", cutting(r"\?.*"))),
            Self::Query => Some((":path", cutting(r"^[^?]*\??"))),
            _ => None,
        }
    }
}

/// The variables of one route.
pub struct Variables<'a> {
    rule: &'a Rule,
    origin: &'a Origin,
    lookups: Vec<Lookup>,
    captures: Vec<Step>,
}

impl<'a> Variables<'a> {
    pub fn new(rule: &'a Rule, origin: &'a Origin) -> Self {
        Self {
            rule,
            origin,
            lookups: Vec::new(),
            captures: Vec::new(),
        }
    }

    pub fn format(&mut self, template: &Template) -> String {
        let mut format = String::new();
        for piece in &template.0 {
            match piece {
                Piece::Text(text) => format.push_str(&literal(text)),
                Piece::Variable(variable) => {
                    let key = self.key_of(Lookup::of(variable, self.origin));
                    format.push_str(&format!("%DYNAMIC_METADATA({METADATA}:{key})%"));
                }
            }
        }
        format
    }

    fn key_of(&mut self, lookup: Lookup) -> String {
        if let Some(position) = self.lookups.iter().position(|known| *known == lookup) {
            return key(position);
        }
        let key = key(self.lookups.len());
        if let Lookup::Capture(group) = lookup
            && let PathMatch::Regex(pattern) = &self.rule.matcher.path
            && can_capture(pattern, group)
        {
            let capture = Step::capture(key.clone(), pattern, group);
            self.captures.push(capture);
        }
        self.lookups.push(lookup);
        key
    }

    pub fn captures(&self) -> &[Step] {
        &self.captures
    }

    /// A request that CORS or the gate answers never reaches the script. This filter comes before
    /// them, and notes what it can for the headers of such a response.
    pub fn early_notes(&self) -> Option<Any> {
        let mut notes = Vec::new();
        for (position, lookup) in self.lookups.iter().enumerate() {
            if let Some((header, expression)) = lookup.in_header() {
                notes.push(note(&key(position), header, expression));
            }
        }
        (!notes.is_empty()).then(|| take_notes(notes))
    }

    /// What the script is to note, under each key.
    pub fn into_wishes(self) -> BTreeMap<String, Lookup> {
        (0..).map(key).zip(self.lookups).collect()
    }
}

fn key(position: usize) -> String {
    format!("variable{position}")
}
