//! A case: one alternative of a rule's match, with no `||` left in it. It becomes one match of an
//! HTTPRoute.

use super::patterns::Pattern;
use crate::migrate::obstacle::Obstacle;
use crate::model::hostname::Host;
use crate::model::matcher::TextMatch;

/// The most header or query matches that one match of an HTTPRoute may have.
const MAX_CONDITIONS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub host: Host,
    /// It narrows a wildcard.
    pub host_pattern: Option<Pattern>,
    pub path: Path,
    pub method: Option<String>,
    pub headers: Vec<(String, TextMatch)>,
    pub query: Vec<(String, TextMatch)>,
    /// Why the fields above take more requests than Traefik does.
    pub gap: Option<Obstacle>,
    /// The paths that a negation excepts. They are part of the gap.
    pub except: Vec<Path>,
    /// It is only for visitors with private addresses.
    pub is_for_lan: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Path {
    /// Traefik's prefix is plain text, and can end within a segment.
    Prefix(String),
    Exact(String),
    Pattern(Pattern),
}

impl Path {
    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Prefix(prefix), _) => prefix == "/" || other.start().starts_with(prefix),
            (Self::Pattern(pattern), Self::Exact(path)) => pattern.is_match(path),
            _ => self == other,
        }
    }

    /// Two patterns are taken to overlap unless they begin differently.
    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Exact(_), _) => other.covers(self),
            (_, Self::Exact(_)) => self.covers(other),
            _ => self.start().starts_with(other.start()) || other.start().starts_with(self.start()),
        }
    }

    fn start(&self) -> &str {
        match self {
            Self::Prefix(text) | Self::Exact(text) => text,
            Self::Pattern(pattern) => &pattern.start,
        }
    }
}

impl Default for Case {
    /// Every request.
    fn default() -> Self {
        Self {
            host: Host::any(),
            host_pattern: None,
            path: Path::Prefix("/".into()),
            method: None,
            headers: Vec::new(),
            query: Vec::new(),
            gap: None,
            except: Vec::new(),
            is_for_lan: false,
        }
    }
}

impl Case {
    /// Stands for a condition that an HTTPRoute cannot say, and so takes every request.
    pub fn unsaid(obstacle: Obstacle) -> Self {
        Self {
            gap: Some(obstacle),
            ..Self::default()
        }
    }

    /// The requests that both take, if there are any.
    pub fn and(&self, other: &Self) -> Option<Self> {
        if !self.overlaps(other) {
            return None;
        }
        let mut both = self.clone();
        both.host = self.host.intersect(&other.host)?;
        both.method = both.method.or(other.method.clone());
        both.gap = both.gap.or(other.gap.clone());
        both.except.extend(other.except.iter().cloned());
        both.is_for_lan |= other.is_for_lan;

        let mut twice = None;
        match (&self.host_pattern, &other.host_pattern) {
            _ if both.host.wildcard_suffix().is_none() => both.host_pattern = None,
            (Some(first), Some(second)) if first != second => twice = Some("hostname"),
            (None, second) => both.host_pattern = second.clone(),
            _ => {}
        }
        if self.path.covers(&other.path) {
            both.path = other.path.clone();
        } else if !other.path.covers(&self.path) {
            twice = Some("path");
        }
        if !add_conditions(&mut both.headers, &other.headers) {
            twice = Some("same header");
        }
        if !add_conditions(&mut both.query, &other.query) {
            twice = Some("same query parameter");
        }
        if let Some(what) = twice {
            both.gap.get_or_insert(Obstacle::TwoConditions { what });
        }
        both.keep_within_limits();
        Some(both)
    }

    /// One header is kept free for the hostname's pattern.
    fn keep_within_limits(&mut self) {
        let limit = MAX_CONDITIONS - 1;
        if self.headers.len().max(self.query.len()) > limit {
            self.headers.truncate(limit);
            self.query.truncate(limit);
            let what = "conditions";
            self.gap.get_or_insert(Obstacle::TooMany { what, limit });
        }
    }

    /// Whether some request may match both. A request can repeat a header or a parameter, so those
    /// never keep two cases apart.
    pub fn overlaps(&self, other: &Self) -> bool {
        let methods_agree = match (&self.method, &other.method) {
            (Some(first), Some(second)) => first == second,
            _ => true,
        };
        self.shares_host_with(other)
            && methods_agree
            && self.path.overlaps(&other.path)
            && !self.excepts(&other.path)
            && !other.excepts(&self.path)
    }

    pub fn shares_host_with(&self, other: &Self) -> bool {
        match self.host.intersect(&other.host) {
            Some(host) => self.may_take(&host) && other.may_take(&host),
            None => false,
        }
    }

    /// Whether the pattern leaves some of a host that the case covers.
    pub fn may_take(&self, host: &Host) -> bool {
        let pattern = self.host_pattern.as_ref();
        host.wildcard_suffix().is_some()
            || pattern.is_none_or(|pattern| pattern.is_match(host.as_str()))
    }

    fn excepts(&self, path: &Path) -> bool {
        self.except.iter().any(|excepted| excepted.covers(path))
    }

    /// Whether it takes every request of a case that it overlaps.
    pub fn covers(&self, other: &Self) -> bool {
        let pattern_covers = self.host_pattern.is_none()
            || self.host_pattern == other.host_pattern
            || other.host.wildcard_suffix().is_none();
        self.host.covers(&other.host)
            && pattern_covers
            && self.path.covers(&other.path)
            && (self.method.is_none() || self.method == other.method)
            && self.headers.iter().all(|one| other.headers.contains(one))
            && self.query.iter().all(|one| other.query.contains(one))
    }
}

/// Returns false if a name would have two conditions, of which an HTTPRoute heeds only the first.
fn add_conditions(conditions: &mut Vec<(String, TextMatch)>, more: &[(String, TextMatch)]) -> bool {
    let mut all_fit = true;
    for condition in more {
        match conditions.iter().find(|(name, _)| *name == condition.0) {
            Some(earlier) => all_fit &= earlier == condition,
            None => conditions.push(condition.clone()),
        }
    }
    all_fit
}
