//! A part of a hostname's paths, such as those that need a login.

use super::matcher::PathMatch;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// By default it has every path.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PathSet {
    /// Whether the paths below each prefix are in the set. The longest prefix decides, and each
    /// says the opposite of the next shorter one.
    borders: BTreeMap<String, bool>,
}

impl PathSet {
    /// The paths below `only`, or all if that is empty, without those below `except`. A path that
    /// both name is in the set.
    pub fn new(only: &[String], except: &[String]) -> Self {
        let mut written = BTreeMap::from([("", only.is_empty())]);
        for (prefixes, is_in) in [(except, false), (only, true)] {
            for prefix in prefixes {
                written.insert(prefix.trim_end_matches('/'), is_in);
            }
        }
        let mut set = Self::default();
        for (prefix, is_in) in written {
            if set.contains(prefix) != is_in {
                set.borders.insert(prefix.into(), is_in);
            }
        }
        set
    }

    pub fn is_everything(&self) -> bool {
        self.borders.is_empty()
    }

    pub fn contains(&self, path: &str) -> bool {
        let path = PathMatch::Exact(path.into());
        let mut borders = self.borders();
        let nearest = borders.find(|(prefix, _)| PathMatch::segments(prefix).may_cover(&path));
        nearest.is_none_or(|(_, is_in)| is_in)
    }

    pub fn covers(&self, other: &Self) -> bool {
        let mut borders = self.borders().chain(other.borders());
        borders.all(|(prefix, _)| self.contains(prefix) || !other.contains(prefix))
    }

    /// Each prefix, before those that it lies below, and whether its paths are in the set. The last
    /// is the empty one.
    pub fn borders(&self) -> impl Iterator<Item = (&str, bool)> {
        let is_root_in = !self.borders.contains_key("");
        let written = self.borders.iter().rev();
        written
            .filter(|(prefix, _)| !prefix.is_empty())
            .map(|(prefix, is_in)| (prefix.as_str(), *is_in))
            .chain([("", is_root_in)])
    }

    /// The prefixes at which the set begins, in order.
    pub fn beginnings(&self) -> Vec<&str> {
        let borders = self.borders().filter(|(_, is_in)| *is_in);
        let mut prefixes: Vec<&str> = borders.map(|(prefix, _)| prefix).collect();
        prefixes.reverse();
        prefixes
    }

    /// The prefixes that are taken out of it again, in order.
    pub fn exceptions(&self) -> Vec<&str> {
        let borders = self.borders.iter();
        borders
            .filter(|(prefix, is_in)| !prefix.is_empty() && !**is_in)
            .map(|(prefix, _)| prefix.as_str())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::PathSet;

    fn set(only: &str, except: &str) -> PathSet {
        let list = |text: &str| Vec::from_iter(text.split_whitespace().map(String::from));
        PathSet::new(&list(only), &list(except))
    }

    #[test]
    fn the_longest_prefix_decides() {
        let nested = set("/a/ /a/b/c /a/d /both", "/a/b /both /elsewhere");
        for path in ["/a", "/a/", "/a/bb", "/a/b/c/d", "/both"] {
            assert!(nested.contains(path), "{path}");
        }
        for path in ["/", "/aa", "/a/b", "/a/b/cc", "/elsewhere"] {
            assert!(!nested.contains(path), "{path}");
        }
        assert_eq!(nested.beginnings(), ["/a", "/a/b/c", "/both"]);
        assert_eq!(nested.exceptions(), ["/a/b"]);
        assert_eq!(set("", "/api").beginnings(), [""]);
        assert!(set("/", "").is_everything());
    }

    #[test]
    fn a_set_covers_another_if_it_has_all_of_its_paths() {
        let cases = [
            (set("", ""), set("/a", ""), true),
            (set("/a", ""), set("", ""), false),
            (set("", "/api"), set("/admin", ""), true),
            (set("", "/api"), set("", "/api/hooks"), false),
            (set("/a", "/a/b"), set("/a/c", ""), true),
        ];
        for (wider, narrower, expected) in cases {
            assert_eq!(wider.covers(&narrower), expected, "{wider:?} {narrower:?}");
        }
    }
}
