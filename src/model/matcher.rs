//! Which requests a rule takes.

use super::hostname::Host;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Matcher {
    pub path: PathMatch,
    pub method: Option<String>,
    pub headers: Vec<(String, TextMatch)>,
    pub query: Vec<(String, TextMatch)>,
    /// It takes only gRPC. The lengths of the service and the method rank it.
    pub grpc: Option<(usize, usize)>,
    /// It takes the requests whose lot, drawn once for each out of a million, is below this.
    pub lots: Option<u32>,
    /// It takes only requests below this path, in whole segments. A rule is copied with one to give
    /// a part of it another policy, so the copy ranks as its original does, and just before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub within: Option<String>,
    /// It takes only requests for this part of its wildcard hostname. It ranks as `within` does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_host: Option<Host>,
    /// Its place among the prefixes. Without one, a regular expression goes before them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks_as: Option<PrefixRank>,
}

/// The higher is tried first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PrefixRank {
    pub length: usize,
    /// Plain text goes before a pattern of the same length.
    pub is_text: bool,
}

impl PrefixRank {
    pub fn of_text(prefix: &str) -> Self {
        Self {
            length: prefix.len(),
            is_text: true,
        }
    }
}

impl Matcher {
    pub fn for_path(path: PathMatch) -> Self {
        Self {
            path,
            ..Self::default()
        }
    }

    /// Its regular expressions.
    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        let texts = self.headers.iter().chain(&self.query);
        let of_texts = texts.filter_map(|(_, text)| match text {
            TextMatch::Regex(pattern) => Some(pattern.as_str()),
            TextMatch::Exact(_) => None,
        });
        let of_path = match &self.path {
            PathMatch::Regex(pattern) => Some(pattern.as_str()),
            _ => None,
        };
        of_texts.chain(of_path)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub enum PathMatch {
    Exact(String),
    Regex(String),
    /// Whole segments, with no final slash. The empty text matches every path.
    Segments(String),
    StartsWith(String),
    /// Whatever no other rule of the host takes, inherited ones included.
    #[default]
    Fallback,
}

impl PathMatch {
    pub fn segments(prefix: &str) -> Self {
        Self::Segments(prefix.trim_end_matches('/').into())
    }

    /// Whether `narrower` could take a request that this match would otherwise get. A regular
    /// expression is assumed to match anything.
    pub fn may_cover(&self, narrower: &Self) -> bool {
        let text = match narrower {
            Self::Exact(text) | Self::Segments(text) | Self::StartsWith(text) => text,
            Self::Regex(_) => return true,
            Self::Fallback => return *self == Self::Fallback,
        };
        match self {
            Self::Exact(path) => path == text,
            Self::Segments(prefix) => {
                let rest = text.strip_prefix(prefix.as_str());
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            }
            Self::StartsWith(prefix) => text.starts_with(prefix.as_str()),
            Self::Regex(_) | Self::Fallback => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum TextMatch {
    Exact(String),
    Regex(String),
}

#[cfg(test)]
mod tests {
    use super::PathMatch::{Exact, Fallback, Regex, Segments, StartsWith};

    #[test]
    fn a_path_covers_what_lies_below_it() {
        let admin = || "/admin".to_owned();
        let cases = [
            (Segments(admin()), Segments("/admin/users".into()), true),
            (Segments(admin()), Exact(admin()), true),
            (Segments(admin()), Segments("/administer".into()), false),
            (Segments(admin()), Segments(String::new()), false),
            (Segments(admin()), Regex("/blog/.*".into()), true),
            (Segments(admin()), Fallback, false),
            (StartsWith(admin()), Exact("/administer".into()), true),
            (Exact(admin()), Segments("/admin/users".into()), false),
            (Fallback, Segments("/blog".into()), true),
        ];
        for (wider, narrower, expected) in cases {
            assert_eq!(
                wider.may_cover(&narrower),
                expected,
                "{wider:?} {narrower:?}"
            );
        }
    }
}
