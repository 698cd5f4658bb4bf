//! Hostnames in one spelling: lower case, Punycode, no final dot.

use serde::{Deserialize, Serialize};
use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

const MAX_NAME_LENGTH: usize = 253;
const MAX_LABEL_LENGTH: usize = 63;

/// A name, a wildcard such as `*.example.com`, or `*` for every host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Host(Arc<str>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a DNS name: {why}")]
pub struct InvalidHostname {
    text: String,
    why: &'static str,
}

impl Host {
    pub fn any() -> Self {
        Self("*".into())
    }

    /// No text, or empty text, means every host.
    pub fn parse(text: Option<&str>) -> Result<Self, InvalidHostname> {
        match text.map(str::trim) {
            None | Some("" | "*") => Ok(Self::any()),
            Some(text) => normalise(text).map(|name| Self(name.into())),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_any(&self) -> bool {
        &*self.0 == "*"
    }

    /// `.example.com` for `*.example.com`, and the empty text for `*`.
    pub fn wildcard_suffix(&self) -> Option<&str> {
        self.0.strip_prefix('*')
    }

    /// Whether every host that `other` stands for is one of ours. A wildcard covers one label or more.
    pub fn covers(&self, other: &Self) -> bool {
        match self.wildcard_suffix() {
            Some(suffix) => other.0.ends_with(suffix),
            None => self == other,
        }
    }

    /// The hosts that both stand for.
    pub fn intersect(&self, other: &Self) -> Option<Self> {
        if self.covers(other) {
            Some(other.clone())
        } else if other.covers(self) {
            Some(self.clone())
        } else {
            None
        }
    }

    /// A higher number means a narrower host. Any name is narrower than any wildcard.
    pub fn specificity(&self) -> u32 {
        match self.wildcard_suffix() {
            Some(suffix) => suffix.len() as u32,
            None => u32::MAX,
        }
    }

    /// The wider patterns that cover this one, narrowest first.
    pub fn wider(&self) -> impl Iterator<Item = Self> {
        let wildcards = self
            .0
            .match_indices('.')
            .map(|(dot, _)| Self(format!("*{}", &self.0[dot..]).into()));
        wildcards
            .chain([Self::any()])
            .filter(move |wider| wider != self)
    }

    /// This host and the patterns that cover it, narrowest first.
    pub fn and_wider(&self) -> impl Iterator<Item = Self> {
        std::iter::once(self.clone()).chain(self.wider())
    }
}

impl Borrow<str> for Host {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// The one spelling of a DNS name. Underscores and a leading `*` label are allowed.
pub fn normalise(text: &str) -> Result<String, InvalidHostname> {
    let invalid = |why| InvalidHostname {
        text: text.into(),
        why,
    };
    let ascii =
        idna::domain_to_ascii(text.trim()).map_err(|_| invalid("it has no Punycode form"))?;
    let name = ascii.strip_suffix('.').unwrap_or(&ascii);
    if name.len() > MAX_NAME_LENGTH {
        return Err(invalid("it is longer than 253 characters"));
    }
    for (index, label) in name.split('.').enumerate() {
        if label.is_empty() || label.len() > MAX_LABEL_LENGTH {
            return Err(invalid("each label needs 1 to 63 characters"));
        }
        let is_wildcard = index == 0 && label == "*";
        if !is_wildcard && !label.bytes().all(is_label_byte) {
            return Err(invalid(
                "use letters, digits, - and _, with * only as the first label, and no scheme or port",
            ));
        }
    }
    Ok(name.into())
}

fn is_label_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
}

/// Whether `name` is `zone` or lies below it.
pub fn lies_in(name: &str, zone: &str) -> bool {
    name.strip_suffix(zone)
        .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(text: &str) -> Host {
        Host::parse(Some(text)).unwrap()
    }

    #[test]
    fn spellings_agree() {
        assert_eq!(normalise(" App.Example.com. ").unwrap(), "app.example.com");
        assert_eq!(
            normalise("Bücher.example.com").unwrap(),
            "xn--bcher-kva.example.com"
        );
        assert_eq!(
            normalise("_dmarc.example.com").unwrap(),
            "_dmarc.example.com"
        );
        for bad in [
            "",
            ".",
            "a..b",
            "a.*.b",
            "*a.b",
            "a b.c",
            "https://a.b",
            "a.b:80",
            &"a".repeat(64),
        ] {
            assert!(normalise(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn normalising_any_text_is_stable() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = [
            "a", "Z", ".", "*", "-", "_", "ü", "ß", "。", "xn--", " ", "\u{200d}", "9", "\0",
        ];
        let mut accepted = 0;
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..8))
                .map(|_| random.choice(pieces).unwrap())
                .collect();
            if let Ok(name) = normalise(&text) {
                assert_eq!(normalise(&name).as_ref(), Ok(&name), "{text:?}");
                accepted += 1;
            }
        }
        assert!(accepted > 1000);
    }

    #[test]
    fn wildcards_cover_on_label_boundaries() {
        assert!(host("*.example.com").covers(&host("a.b.example.com")));
        assert!(host("*.example.com").covers(&host("*.b.example.com")));
        assert!(!host("*.example.com").covers(&host("example.com")));
        assert!(!host("*.example.com").covers(&host("a.notexample.com")));
        assert!(!lies_in("a.notexample.com", "example.com"));
        let wider: Vec<_> = host("*.b.com").wider().collect();
        assert_eq!(wider, [host("*.com"), Host::any()]);
    }

    #[test]
    fn two_hosts_meet_in_the_narrower() {
        let cases = [
            ("*", "a.com", Some("a.com")),
            ("*.a.com", "*.com", Some("*.a.com")),
            ("*.a.com", "*.a.com", Some("*.a.com")),
            ("*.a.com", "a.com", None),
            ("a.com", "b.com", None),
        ];
        for (one, other, both) in cases {
            assert_eq!(host(one).intersect(&host(other)), both.map(host));
            assert_eq!(host(other).intersect(&host(one)), both.map(host));
        }
    }
}
