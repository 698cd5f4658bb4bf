//! What can be told of a path that is meant as a pattern, even of one that cannot be parsed: how it
//! begins, and where it ranks.

use super::paths::percent_encode;
use crate::model::matcher::{Matcher, PathMatch, PrefixRank};
use regex_syntax::ast::{Ast, parse::Parser};

const SPECIAL: [char; 13] = [
    '*', '+', '?', '(', ')', '[', ']', '{', '}', '|', '^', '$', '\\',
];

pub fn looks_like_pattern(path: &str) -> bool {
    path.contains(SPECIAL)
}

/// Takes all that begins with `prefix`, with the rank that `path` would have had.
pub fn all_below(prefix: &str, path: &str) -> Matcher {
    let prefix = regex_syntax::escape(&percent_encode(prefix));
    Matcher {
        ranks_as: Some(rank(path)),
        ..Matcher::for_path(PathMatch::Regex(format!("(?i)^{prefix}.*")))
    }
}

/// ingress-nginx counts a plain prefix with a final slash, which ours lack. So a pattern counts one
/// less than its length.
pub fn rank(path: &str) -> PrefixRank {
    if !looks_like_pattern(path) {
        return PrefixRank::of_text(path.trim_end_matches('/'));
    }
    PrefixRank {
        length: path.len() - 1,
        is_text: false,
    }
}

/// The text with which every match of a pattern begins, even of one that cannot be parsed.
pub fn literal_prefix(path: &str) -> String {
    /// A longer one would need too large a regular expression.
    const MAX_CHARACTERS: usize = 200;

    if has_alternatives(path) {
        return "/".into();
    }
    let mut prefix = String::new();
    for character in path.trim_start_matches('^').chars().take(MAX_CHARACTERS) {
        if matches!(character, '*' | '?' | '{') {
            prefix.pop();
        }
        if SPECIAL.contains(&character) || matches!(character, '.' | '#') {
            break;
        }
        prefix.push(character);
    }
    if prefix.starts_with('/') {
        prefix
    } else {
        "/".into()
    }
}

/// Whether the pattern has a `|` outside any group.
pub fn has_alternatives(path: &str) -> bool {
    // Only PCRE has lookaround, but for this it is a group like any other.
    let mut plain = path.to_owned();
    for lookaround in ["(?=", "(?!", "(?<=", "(?<!"] {
        plain = plain.replace(lookaround, "(?:");
    }
    match Parser::new().parse(&plain) {
        Ok(tree) => matches!(tree, Ast::Alternation(_)),
        Err(_) => path.contains('|'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_rank_by_their_length_as_in_nginx() {
        let first_and_second = [
            (PrefixRank::of_text("/api"), rank("/(.*)")),
            (PrefixRank::of_text("/api/admin"), rank("/api")),
            (rank("/api(/|$)(.*)"), PrefixRank::of_text("/api")),
            (rank("/foo/bar/.+"), rank("/foo/.*")),
            (rank("/(.*)"), PrefixRank::of_text("")),
        ];
        for (first, second) in first_and_second {
            assert!(first > second, "{first:?} {second:?}");
        }
    }

    #[test]
    fn the_literal_prefix_covers_every_match() {
        let cases = [
            ("/admin(?!/public)(/|$)", "/admin"),
            ("/admins?/(", "/admin"),
            ("^/a.b", "/a"),
            ("/a(?!x)|/b", "/"),
            ("/*", "/"),
            ("(?i)/a", "/"),
        ];
        for (path, expected) in cases {
            assert_eq!(literal_prefix(path), expected, "{path}");
        }
    }
}
