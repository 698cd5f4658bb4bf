//! Reads the path of an Ingress rule. Such a path is text, unless ingress-nginx's annotations make
//! it a pattern: see `policies::nginx`.

use crate::model::Fault;
use crate::model::fault::IngressFault;
use crate::model::matcher::PathMatch;

pub fn parse(path_type: &str, written: &str) -> Result<PathMatch, Fault> {
    if written.contains(['?', '#']) {
        let path = written.into();
        return Err(IngressFault::PathWithQuery { path }.into());
    }
    let path = percent_encode(written);
    match path_type {
        "Exact" => Ok(PathMatch::Exact(path)),
        "Prefix" => Ok(prefix(&path)),
        _ if is_meant_as_pattern(&path) => {
            let path = written.into();
            Err(IngressFault::PathIsPattern { path }.into())
        }
        _ => Ok(implementation_specific(&path)),
    }
}

/// Matches whole segments. A final `/*` is dropped, because people who come from tunnel rules write
/// it under `Prefix` as well as under `ImplementationSpecific`.
fn prefix(path: &str) -> PathMatch {
    PathMatch::segments(path.strip_suffix("/*").unwrap_or(path))
}

/// Reads as a prefix, except that a final `*` within a segment matches the rest of that segment too.
fn implementation_specific(path: &str) -> PathMatch {
    match path.strip_suffix('*') {
        Some(stem) if !stem.ends_with('/') => PathMatch::StartsWith(stem.into()),
        _ => prefix(path),
    }
}

/// Whether the path has a `*` before its end, or ends in the `.*` of a regular expression.
fn is_meant_as_pattern(path: &str) -> bool {
    let stem = path.strip_suffix('*').unwrap_or(path);
    stem.contains('*') || path.ends_with(".*")
}

/// Spells a path as browsers send it: they percent-encode what is not printable ASCII.
pub fn percent_encode(path: &str) -> String {
    let mut encoded = String::new();
    for byte in path.bytes() {
        if byte.is_ascii_graphic() {
            encoded.push(byte.into());
        } else {
            encoded.push('%');
            encoded.push_str(&hex::encode_upper([byte]));
        }
    }
    encoded
}

#[cfg(test)]
mod tests {
    use super::*;

    fn segments(prefix: &str) -> PathMatch {
        PathMatch::Segments(prefix.into())
    }

    #[test]
    fn a_prefix_matches_whole_segments() {
        let cases = [
            ("/app/", "/app"),
            ("/*", ""),
            ("/app/*", "/app"),
            ("/app*", "/app*"),
            ("/a/*/b", "/a/*/b"),
        ];
        for (written, expected) in cases {
            assert_eq!(parse("Prefix", written), Ok(segments(expected)));
        }
    }

    #[test]
    fn an_implementation_specific_path_may_end_in_a_star() {
        let cases = [
            ("", segments("")),
            ("/app", segments("/app")),
            ("/app/*", segments("/app")),
            ("/app*", PathMatch::StartsWith("/app".into())),
        ];
        for (written, expected) in cases {
            assert_eq!(parse("ImplementationSpecific", written), Ok(expected));
        }
    }

    #[test]
    fn an_exact_path_is_spelled_as_browsers_send_it() {
        let expected = PathMatch::Exact("/b%C3%BC%20cher*".into());
        assert_eq!(parse("Exact", "/bü cher*"), Ok(expected));
    }

    #[test]
    fn patterns_queries_and_fragments_are_refused() {
        let cases = [
            ("ImplementationSpecific", "/a/*/b"),
            ("ImplementationSpecific", "/api(/|$)(.*)"),
            ("ImplementationSpecific", "/api/.*"),
            ("ImplementationSpecific", "/a?b"),
            ("Prefix", "/a?b"),
            ("Exact", "/a#b"),
        ];
        for (path_type, written) in cases {
            let fault = parse(path_type, written).unwrap_err();
            assert_eq!(fault.reason(), "InvalidPath", "{written}");
        }
    }
}
