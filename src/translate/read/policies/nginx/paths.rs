//! Paths as patterns, and what rewrites them.
//!
//! ingress-nginx matches such a path in any case, anchors it at the start only, and tries the paths
//! of a host from the longest to the shortest as they are written.

use super::values::unsupported;
use super::variables;
use crate::model::fault::ForeignFault;
use crate::model::matcher::{Matcher, PathMatch, PrefixRank};
use crate::model::policy::{Piece, Rewrite, Subject, Template, UrlRedirect, Variable};
use crate::model::{Fault, pattern};
use crate::translate::read::ingress::paths::percent_encode;
use crate::translate::read::ingress::patterns::{has_alternatives, literal_prefix, rank};
use regex::Regex;
use std::cell::OnceCell;

/// A regular expression that matches every path in which the written one is found.
pub struct Pattern {
    pub whole: String,
    groups: usize,
}

/// What a rewrite comes to.
pub enum Rewriting {
    Path(Rewrite),
    Redirect(UrlRedirect),
}

/// A pattern with no guard. It is long as written, and so may go before a guarded path below it, as
/// `/api(/|$)(.*)` goes before `/api/admin`.
pub struct OpenPattern<'a> {
    path: &'a str,
    prefix: String,
    compiled: OnceCell<Option<Regex>>,
}

impl<'a> OpenPattern<'a> {
    pub fn new(path: &'a str) -> Self {
        Self {
            path,
            prefix: literal_prefix(path).to_ascii_lowercase(),
            compiled: OnceCell::new(),
        }
    }

    /// The rank that a guarded path needs, if this pattern would otherwise take it away.
    pub fn rank_to_pass(&self, guarded: &str) -> Option<PrefixRank> {
        let start = literal_prefix(guarded).to_ascii_lowercase();
        let is_below = start.len() > self.prefix.len() && start.starts_with(&self.prefix);
        if !is_below || rank(guarded) > rank(self.path) {
            return None;
        }
        let compile = || Regex::new(&Pattern::of_ingress(self.path).ok()?.whole).ok();
        let compiled = self.compiled.get_or_init(compile).as_ref()?;
        // Its own length still counts, so that guarded paths keep their order among themselves.
        compiled
            .is_match(&percent_encode(&start))
            .then(|| PrefixRank {
                length: rank(self.path).length + start.len() - self.prefix.len(),
                is_text: true,
            })
    }
}

impl Pattern {
    /// The pattern as nginx's own directives have it: it may be found anywhere.
    pub fn anywhere(written: &str) -> Result<Self, String> {
        Self::new("^.*?", written)
    }

    pub fn of_ingress(path: &str) -> Result<Self, String> {
        let path = if path.is_empty() { "/" } else { path };
        // nginx only puts `^` before the text, which anchors the first of several alternatives.
        if has_alternatives(path) {
            Self::new("(?i)^.*?", &format!("^{path}"))
        } else {
            Self::new("(?i)^", path)
        }
    }

    fn new(start: &str, written: &str) -> Result<Self, String> {
        let written = percent_encode(written);
        // It is checked alone first, so that it cannot close the group that it is put in.
        pattern::check(&written)?;
        let whole = format!("{start}(?:{written}).*");
        pattern::check(&whole)?;
        let parsed = regex_syntax::parse(&whole)
            .map_err(|_| format!("{written:?} has syntax that is not read here; simplify it"))?;
        let groups = parsed.properties().explicit_captures_len();
        Ok(Self { whole, groups })
    }

    /// A target that is a URL redirects, even with no `status`.
    pub fn rewrite(&self, target: &str, status: Option<u16>) -> Result<Rewriting, Fault> {
        if status.is_some() || variables::is_url(target) {
            return Ok(Rewriting::Redirect(UrlRedirect {
                subject: Subject::Path,
                pattern: self.whole.clone(),
                location: self.location(target)?,
                status: status.unwrap_or(302),
            }));
        }
        if target.contains(['?', '#']) {
            let why = "a rewrite cannot change the query; write only a path";
            return Err(unsupported(why));
        }
        let mut replacement = variables::replacement(target, self.groups)?;
        for piece in &mut replacement.0 {
            match piece {
                Piece::Text(text) => *text = percent_encode(text),
                Piece::Variable(Variable::Capture(_)) => {}
                Piece::Variable(whole @ Variable::Path) => *whole = Variable::Capture(0),
                Piece::Variable(_) => {
                    let why = "a new path can have no variables but $1 to $9 and $uri; use those";
                    return Err(unsupported(why));
                }
            }
        }
        Ok(Rewriting::Path(Rewrite {
            pattern: self.whole.clone(),
            replacement,
        }))
    }

    /// nginx adds the request's query, unless the target ends in `?`.
    fn location(&self, target: &str) -> Result<Template, Fault> {
        let without_mark = target.strip_suffix('?');
        let written = without_mark.unwrap_or(target);
        let mut location = variables::replacement(written, self.groups)?;
        let has_query = location.0.contains(&Piece::Variable(Variable::Target));
        if without_mark.is_none() && !has_query {
            location.0.push(if written.contains('?') {
                Piece::Text("&".into())
            } else {
                Piece::Variable(Variable::QueryMark)
            });
            location.0.push(Piece::Variable(Variable::Query));
        }
        if variables::is_url(written) {
            return Ok(location);
        }
        Ok(variables::on_this_host(location))
    }
}

pub fn invalid_pattern(why: String) -> Fault {
    ForeignFault::InvalidPattern { why }.into()
}

pub fn matcher(path: &str, pattern: &Pattern) -> Matcher {
    if matches!(path, "" | "/") {
        return Matcher::for_path(PathMatch::segments(path));
    }
    Matcher {
        ranks_as: Some(rank(path)),
        ..Matcher::for_path(PathMatch::Regex(pattern.whole.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use regex::Regex;

    #[test]
    fn a_path_is_anchored_at_the_start_only_and_in_any_case() {
        let cases = [
            ("/api", "/API/users", true),
            ("/api", "/apiary", true),
            ("/api", "/v1/api", false),
            ("/app(/|$)(.*)", "/app", true),
            ("/app(/|$)(.*)", "/apple", false),
            ("/a$", "/a/b", false),
            ("/a|/b", "/x/a", false),
            ("/a|/b", "/x/b", true),
            ("/bü", "/b%c3%bc", true),
        ];
        for (path, request, expected) in cases {
            let whole = Pattern::of_ingress(path).unwrap().whole;
            let matches = Regex::new(&whole).unwrap().is_match(request);
            assert_eq!(matches, expected, "{path} {request}");
        }
        for path in ["/a)(b", "/(?!admin)", "/(a", r"/\Qa"] {
            assert!(Pattern::of_ingress(path).is_err(), "{path}");
        }
    }

    #[test]
    fn a_guarded_path_passes_an_open_pattern_that_would_take_it() {
        let cases = [
            ("/api(/|$)(.*)", "/api/admin", true),
            ("/?(.*)", "/a", true),
            ("/api(/|$)(.*)", "/apiary", false),
            ("/api(/|$)(.*)", "/api", false),
            ("/api/public(/|$)(.*)", "/api", false),
            (r"/.*\.css$", "/admin", false),
        ];
        for (open, guarded, expected) in cases {
            let needed = OpenPattern::new(open).rank_to_pass(guarded);
            assert_eq!(needed.is_some(), expected, "{open} {guarded}");
            assert!(needed.is_none_or(|needed| needed > rank(open)));
        }
    }
}
