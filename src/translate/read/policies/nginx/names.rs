//! Tells which annotations are meant for ingress-nginx, and which unknown ones are meant to guard.

use super::table::{self, Annotation, Scope};
use strsim::osa_distance;

pub const PREFIX: &str = "nginx.ingress.kubernetes.io/";
/// HAProxy Ingress, Contour and the first Traefik used this one too.
pub const OLD_PREFIX: &str = "ingress.kubernetes.io/";

/// A name that is this many slips away from another is taken to mean that one.
const MAX_SLIPS: usize = 2;

/// A name with one of these in it may guard, whichever controller it is for.
pub const GUARD_WORDS: [&str; 18] = [
    "auth",
    "whitelist",
    "white-list",
    "allowlist",
    "allow-list",
    "blacklist",
    "blocklist",
    "deny",
    "source-range",
    "allowed-hosts",
    "snippet",
    "config-",
    "modsec",
    "owasp",
    "waf",
    "jwt",
    "oidc",
    "password",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prefix {
    Nginx,
    Old,
    Misspelt,
}

/// The prefix and the rest of a name, if it is meant for ingress-nginx.
pub fn split(name: &str) -> Option<(Prefix, &str)> {
    let (prefix, rest) = name.split_at(name.find('/')? + 1);
    match prefix {
        PREFIX => Some((Prefix::Nginx, rest)),
        OLD_PREFIX => Some((Prefix::Old, rest)),
        // Ours is on many objects, and is about as long as the old one, so comparing them is dear.
        crate::api::names::PREFIX => None,
        _ if is_near(prefix, PREFIX) || is_near(prefix, OLD_PREFIX) => {
            Some((Prefix::Misspelt, rest))
        }
        // These are NGINX Inc's.
        _ if prefix.ends_with("nginx.org/") || prefix.ends_with("nginx.com/") => None,
        _ if prefix.contains("nginx") && table::find(rest).is_some() => {
            Some((Prefix::Misspelt, rest))
        }
        _ => None,
    }
}

pub fn nearest(name: &str) -> &'static str {
    let names = table::all().map(|annotation| annotation.name);
    let nearest = names.min_by_key(|known| osa_distance(known, name));
    nearest.unwrap_or_default()
}

/// What a name that is not honoured as it is written may have been meant to guard.
pub fn guarded_by(name: &str) -> Option<Scope> {
    if let Some(known) = table::find(name) {
        return known.guards;
    }
    let name = name.to_ascii_lowercase().replace('_', "-");
    let is_meant = |annotation: &&Annotation| is_near(&name, annotation.name);
    let mut meant = table::all().filter(is_meant);
    if let Some(scope) = meant.find_map(|annotation| annotation.guards) {
        return Some(scope);
    }
    if name.starts_with("auth-tls") || name.starts_with("server-snippet") {
        return Some(Scope::Host);
    }
    has_guard_word(&name).then_some(Scope::Paths)
}

/// The same for another controller's name, which is not held against ingress-nginx's.
pub fn may_guard(name: &str) -> bool {
    match table::find(name) {
        Some(known) => known.guards.is_some(),
        None => has_guard_word(&name.to_ascii_lowercase()),
    }
}

fn has_guard_word(name: &str) -> bool {
    GUARD_WORDS.iter().any(|word| name.contains(word))
}

fn is_near(written: &str, known: &str) -> bool {
    // Lengths are far cheaper to compare than texts.
    written.len().abs_diff(known.len()) <= MAX_SLIPS && osa_distance(written, known) <= MAX_SLIPS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_in_the_prefix_is_noticed() {
        let cases = [
            ("nginx.ingress.kubernetes.io/x", Some(Prefix::Nginx)),
            ("ingress.kubernetes.io/x", Some(Prefix::Old)),
            ("ngnix.ingress.kubernets.io/x", Some(Prefix::Misspelt)),
            ("nginx.ingress.k8s.io/auth-url", Some(Prefix::Misspelt)),
            ("nginx.example.com/owner", None),
            ("nginx.org/server-snippet", None),
            ("traefik.ingress.kubernetes.io/auth-type", None),
            ("alb.ingress.kubernetes.io/scheme", None),
            ("auth-url", None),
        ];
        for (name, expected) in cases {
            assert_eq!(split(name).map(|(prefix, _)| prefix), expected, "{name}");
        }
    }

    #[test]
    fn an_unknown_name_guards_if_it_looks_like_a_guard() {
        let cases = [
            ("auht-url", Some(Scope::Paths)),
            ("Auth_Type", Some(Scope::Paths)),
            ("whitelist-x-forwarded-for", Some(Scope::Paths)),
            ("config-backend", Some(Scope::Paths)),
            ("server-snipet", Some(Scope::Host)),
            ("auth-tls-strict", Some(Scope::Host)),
            ("limit-whitelist", None),
            ("proxy-body-siz", None),
            ("hsts-max-age", None),
        ];
        for (name, expected) in cases {
            assert_eq!(guarded_by(name), expected, "{name}");
        }
    }
}
