//! Which hostnames and paths of its targets a policy is for.

use super::values;
use crate::api::route_policy::Wishes;
use crate::model::Fault;
use crate::model::hostname::Host;
use crate::model::matcher::PathMatch;

/// An empty list stands for all.
#[derive(Default)]
pub struct Scope {
    pub hosts: Vec<Host>,
    /// As browsers send them, with no final slash.
    pub paths: Vec<String>,
}

/// How many of a rule's requests lie below a prefix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overlap {
    None,
    Some,
    All,
}

impl Scope {
    pub fn parse(wishes: &Wishes) -> Result<Self, Fault> {
        let mut scope = Self::default();
        for written in wishes.hostnames.iter().flatten() {
            let host = Host::parse(Some(written));
            let host = host.map_err(|fault| Fault::from(fault).within("hostnames"))?;
            scope.hosts.push(host);
        }
        for written in wishes.paths.iter().flatten() {
            let path = values::path(written).map_err(|fault| fault.within("paths"))?;
            scope.paths.push(path.trim_end_matches('/').into());
        }
        Ok(scope)
    }

    pub fn has_some_of(&self, host: &Host) -> bool {
        let mut hosts = self.hosts.iter();
        self.hosts.is_empty() || hosts.any(|listed| listed.intersect(host).is_some())
    }

    pub fn has_all_of(&self, host: &Host) -> bool {
        self.hosts.is_empty() || self.hosts.iter().any(|listed| listed.covers(host))
    }
}

pub fn overlap(prefix: &str, path: &PathMatch) -> Overlap {
    let below = PathMatch::Segments(prefix.into());
    match path {
        _ if prefix.is_empty() => Overlap::All,
        PathMatch::Regex(_) | PathMatch::Fallback => Overlap::Some,
        // What starts with /admin includes /administer.
        PathMatch::StartsWith(text) if text == prefix => Overlap::Some,
        _ if below.may_cover(path) => Overlap::All,
        _ if path.may_cover(&below) => Overlap::Some,
        _ => Overlap::None,
    }
}

#[cfg(test)]
mod tests {
    use super::{Overlap, overlap};
    use crate::model::matcher::PathMatch::{Exact, Fallback, Regex, Segments, StartsWith};

    #[test]
    fn a_prefix_has_all_some_or_none_of_a_rule() {
        let cases = [
            (Segments(String::new()), Overlap::Some),
            (Segments("/admin".into()), Overlap::All),
            (Segments("/admin/users".into()), Overlap::All),
            (Segments("/administer".into()), Overlap::None),
            (Exact("/admin".into()), Overlap::All),
            (Exact("/".into()), Overlap::None),
            (StartsWith("/ad".into()), Overlap::Some),
            (StartsWith("/admin".into()), Overlap::Some),
            (StartsWith("/admin/".into()), Overlap::All),
            (StartsWith("/adminx".into()), Overlap::None),
            (Regex("/.*".into()), Overlap::Some),
            (Fallback, Overlap::Some),
        ];
        for (path, expected) in cases {
            assert_eq!(overlap("/admin", &path), expected, "{path:?}");
        }
    }
}
