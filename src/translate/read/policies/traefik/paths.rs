//! The paths of an Ingress, where Traefik reads them otherwise than Kubernetes does.

use crate::model::matcher::{Matcher, PathMatch, PrefixRank};
use crate::model::pattern;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

const NOT_IN_A_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'?').add(b'#');

/// Spells a path as it is sent.
pub fn as_sent(path: &str) -> String {
    utf8_percent_encode(path, NOT_IN_A_PATH).to_string()
}

/// Traefik seeks the pattern anywhere in the path, and ranks it among the prefixes by its length.
pub fn sought(written: &str) -> Result<Matcher, String> {
    pattern::check(written)?;
    let is_anchored = written.starts_with('^') && !written.contains('|');
    let before = if is_anchored { "" } else { ".*" };
    let whole = format!("{before}(?:{written}).*");
    pattern::check(&whole)?;
    let rank = PrefixRank {
        length: written.len(),
        is_text: false,
    };
    Ok(Matcher {
        ranks_as: Some(rank),
        ..Matcher::for_path(PathMatch::Regex(whole))
    })
}

/// Traefik's `/admin` also takes `/admin.php`, so a guard there must too.
pub fn by_characters(path: PathMatch, written: &str) -> PathMatch {
    match path {
        PathMatch::Segments(prefix) if prefix == as_sent(written) && !prefix.is_empty() => {
            PathMatch::StartsWith(prefix)
        }
        other => other,
    }
}
