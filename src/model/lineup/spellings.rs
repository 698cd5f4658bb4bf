//! Regular expressions for the spellings that backends fold into another path. Each is matched
//! against a request's whole target, query included.
//!
//! Envoy has already turned `\` into `/`, decoded letters, digits and `-._~`, resolved `.`, `..` and
//! `..;`, and refused `%00`. That leaves these, with each escape encoded any number of times:
//!
//! | Spelling of `/admin/users`              | Folded by                          |
//! |-----------------------------------------|------------------------------------|
//! | `//admin//users`, `/admin%2Fusers`      | nginx, Python, most file servers   |
//! | `/admin%5Cusers`, `/admin./users%20`    | servers on Windows                 |
//! | `/admin;x/users`                        | Tomcat, Jetty, Spring              |
//! | `/ADMIN/users/`                         | Express, ASP.NET                   |
//! | `//host/admin/users`                    | whatever reads the target as a URL |
//! | `/%2561dmin/users`, `/admin/users%3Fx`  | a proxy behind us that decodes     |
//! | `/public/..%2Fadmin/users`              | nginx, Python, most file servers   |

use super::shape::{Shape, bytes_of, is_any_character};
use crate::model::matcher::{Matcher, PathMatch};
use crate::model::pattern;
use itertools::Itertools;
use percent_encoding::percent_decode;
use regex_syntax::hir::{Hir, HirKind, Look, Repetition};
use std::collections::{BTreeMap, BTreeSet};

/// What comes before the two hex digits of an escape.
const ESCAPE: &str = "%(?:25)*";
const SLASH: &str = "(?:/|%(?:25)*(?:2f|5c))";
const DOT: &str = r"(?:\.|%(?:25)*2e)";
/// A space or a control character, which some backends trim.
const BLANK: &str = "%(?:25)*(?:[01][0-9a-f]|20|85|a0|c2)";
/// A segment's parameters.
const PARAMETERS: &str = "(?:(?:;|%(?:25)*3b)[^/?]*)?";
/// Some backends take the path to end here.
const CUT: &str = "(?:;|%(?:25)*(?:00|23|3b|3f))";
const AUTHORITY: &str = "(?://+[^/?]*)?";
const REST: &str = "[^?]*";
const QUERY: &str = r"(?:\?\C*)?";
/// Anything that a backend might fold, but for case.
const ODDITY: &str = r"(?://|;|%(?:[013-7]|2[1-9a-fA-F])|(?:\.|%20)(?:/|\?|$))";

/// So much of a path that is too large to spell out still tells it from the host's others.
const START_OF_LARGE_PATH: usize = 32;
/// Spelling a path out makes about so many of RE2's instructions of each of its own.
const GROWTH: u64 = 8;

/// A `..` segment that Envoy has not seen as one.
pub fn climbing() -> String {
    format!("(?i){REST}{SLASH}{}", parent_segment())
}

/// The same, and a `..` that a rewrite could make a segment of, as in `/static../admin`.
pub fn climbing_after_rewrite() -> String {
    let ending_a_segment = format!("{DOT}{DOT}(?:{BLANK})*{PARAMETERS}{SLASH}{REST}{QUERY}");
    format!(
        "(?i){REST}(?:{SLASH}{}|{ending_a_segment})",
        parent_segment()
    )
}

fn parent_segment() -> String {
    let blanks = format!("(?:{BLANK})*");
    format!("{blanks}{DOT}{blanks}{DOT}{blanks}(?:(?:{SLASH}|{CUT}){REST})?{QUERY}")
}

/// Any path that a backend might read as another.
pub fn odd() -> String {
    format!(r"{REST}{ODDITY}\C*")
}

/// A request may be for the matcher's paths if it matches all of these. There are none if the
/// matcher takes every path.
pub fn of(matcher: &Matcher) -> Vec<String> {
    let within = matcher.within.as_deref().map(PathMatch::segments);
    let paths = [&matcher.path].into_iter().chain(&within);
    let mut patterns = Vec::new();
    for path in paths.filter(|path| !takes_every_path(path)) {
        let spelt_out = spell_out(path).map(|path| whole_target(&path));
        match spelt_out.filter(|pattern| pattern::check(pattern).is_ok()) {
            Some(pattern) => patterns.push(pattern),
            None => patterns.extend(roughly(path)),
        }
    }
    patterns
}

/// About how many instructions [`of`] needs, without making the patterns.
pub fn cost(matcher: &Matcher) -> u64 {
    let of_path = match &matcher.path {
        PathMatch::Exact(text) | PathMatch::Segments(text) | PathMatch::StartsWith(text) => {
            text.len() as u64
        }
        PathMatch::Regex(text) => pattern::check(text).unwrap_or_default(),
        PathMatch::Fallback => 0,
    };
    let of_within = matcher.within.as_ref().map_or(0, String::len) as u64;
    (GROWTH * (of_path + of_within)).min(pattern::MAX_PROGRAM)
}

pub fn takes_every_path(path: &PathMatch) -> bool {
    match path {
        PathMatch::Segments(prefix) | PathMatch::StartsWith(prefix) => {
            prefix.is_empty() || prefix == "/"
        }
        PathMatch::Fallback => true,
        PathMatch::Exact(_) | PathMatch::Regex(_) => false,
    }
}

/// Whatever begins as the path does, and has an oddity, a capital letter or a final slash.
fn roughly(path: &PathMatch) -> [String; 2] {
    let mut start = Shape::of(&Matcher::for_path(path.clone())).start;
    start.truncate(START_OF_LARGE_PATH);
    [
        whole_target(&(literal(&start) + REST)),
        format!(r"{REST}(?:{ODDITY}|[A-Z]|[^?]/(?:\?|$))\C*"),
    ]
}

fn whole_target(path: &str) -> String {
    format!("(?i){AUTHORITY}{path}{}", end())
}

/// What may follow a path and leave it the same.
fn end() -> String {
    format!("(?:{DOT}|{BLANK}|{SLASH})*(?:{CUT}{REST})?{QUERY}")
}

/// What may stand between two segments.
fn gap() -> String {
    format!("(?:(?:{DOT}|{BLANK})*{PARAMETERS}{SLASH})+")
}

fn spell_out(path: &PathMatch) -> Option<String> {
    Some(match path {
        PathMatch::Exact(path) => literal(path.trim_end_matches('/').as_bytes()),
        PathMatch::Segments(prefix) => {
            format!("{}(?:{}{REST})?", literal(prefix.as_bytes()), gap())
        }
        PathMatch::StartsWith(prefix) => literal(prefix.as_bytes()) + REST,
        PathMatch::Regex(text) => expression(&pattern::tree(text)?),
        PathMatch::Fallback => REST.into(),
    })
}

fn literal(text: &[u8]) -> String {
    percent_decode(text)
        .dedup_by(|first, second| *first == b'/' && *second == b'/')
        .map(|byte| one_of(&BTreeSet::from([byte])))
        .collect()
}

fn expression(tree: &Hir) -> String {
    match tree.kind() {
        HirKind::Literal(text) => literal(&text.0),
        HirKind::Class(class) => one_of(&bytes_of(class)),
        HirKind::Look(Look::Start | Look::StartLF) => format!("^{AUTHORITY}"),
        HirKind::Look(Look::End | Look::EndLF) => end() + "$",
        HirKind::Look(Look::WordAscii | Look::WordUnicode) => r"\b".into(),
        HirKind::Empty | HirKind::Look(_) => String::new(),
        HirKind::Repetition(repetition) => repeated(repetition),
        HirKind::Capture(capture) => expression(&capture.sub),
        HirKind::Concat(parts) => parts.iter().map(expression).collect(),
        HirKind::Alternation(choices) => {
            format!("(?:{})", choices.iter().map(expression).join("|"))
        }
    }
}

fn repeated(Repetition { min, max, sub, .. }: &Repetition) -> String {
    match max {
        None if is_any_character(sub) => format!("[^?]{{{min},}}"),
        None => format!("(?:{}){{{min},}}", expression(sub)),
        Some(max) => format!("(?:{}){{{min},{max}}}", expression(sub)),
    }
}

/// One of these bytes, in either case, as it is or escaped.
fn one_of(bytes: &BTreeSet<u8>) -> String {
    let mut choices = Vec::new();
    if bytes.contains(&b'/') {
        choices.push(gap());
    }
    let others = bytes.iter().filter(|byte| **byte != b'/');
    let others: BTreeSet<u8> = others
        .flat_map(|byte| [byte.to_ascii_lowercase(), byte.to_ascii_uppercase()])
        .collect();
    let is_written_plainly =
        |byte: &u8| byte.is_ascii_graphic() && !byte.is_ascii_uppercase() && *byte != b'?';
    let plain: Vec<u8> = others.iter().copied().filter(is_written_plainly).collect();
    if !plain.is_empty() {
        choices.push(class(&plain));
    }
    if !others.is_empty() {
        choices.push(format!("{ESCAPE}(?:{})", hex_digits(&others)));
    }
    format!("(?:{})", choices.join("|"))
}

/// The two digits of any of these bytes, such as `[46]1` for `A` and `a`.
fn hex_digits(bytes: &BTreeSet<u8>) -> String {
    let digit = |value: u8| b"0123456789abcdef"[usize::from(value)];
    let mut firsts_by_seconds: BTreeMap<Vec<u8>, Vec<u8>> = BTreeMap::new();
    for (first, row) in &bytes.iter().chunk_by(|byte| **byte >> 4) {
        let seconds = row.map(|byte| digit(byte & 0xf)).collect();
        let firsts = firsts_by_seconds.entry(seconds).or_default();
        firsts.push(digit(first));
    }
    firsts_by_seconds
        .iter()
        .map(|(seconds, firsts)| class(firsts) + &class(seconds))
        .join("|")
}

/// `bytes` are ASCII, and in order.
fn class(bytes: &[u8]) -> String {
    let escaped = |byte: u8| regex_syntax::escape(&char::from(byte).to_string());
    if let [only] = bytes {
        return escaped(*only);
    }
    let runs = bytes.chunk_by(|first, second| first + 1 == *second);
    let mut ranges = runs.map(|run| match run {
        [first, .., last] => format!("{}-{}", escaped(*first), escaped(*last)),
        _ => escaped(run[0]),
    });
    format!("[{}]", ranges.join(""))
}
