//! Tokens and keys, kept out of logs by their type.

use serde::{Deserialize, Serialize};
use std::fmt;

/// Text that must not reach a log: it prints as `[redacted]`.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Secret(String);

impl Secret {
    /// Drops the white space, quotes and byte order mark that shells and editors put around a value.
    pub fn tidy(text: &str) -> Option<Self> {
        let is_wrapping = |character: char| {
            character.is_whitespace() || matches!(character, '"' | '\'' | '\u{feff}')
        };
        match text.trim_matches(is_wrapping) {
            "" => None,
            value => Some(Self(value.into())),
        }
    }

    /// The same for a file that holds only the value.
    pub fn from_file(bytes: &[u8]) -> Option<Self> {
        Self::tidy(&super::text::decode(bytes))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("[redacted]")
    }
}

#[cfg(test)]
mod tests {
    use super::Secret;

    #[test]
    fn only_the_wrapping_is_dropped() {
        let cases = [
            ("\u{feff}\"token\"\r\n", Some("token")),
            (" 'to ken' ", Some("to ken")),
            ("\"\"\n", None),
        ];
        for (text, value) in cases {
            assert_eq!(Secret::tidy(text).as_ref().map(Secret::expose), value);
        }
    }

    #[test]
    fn a_secret_does_not_print() {
        assert_eq!(format!("{:?}", Secret::tidy("token")), "Some([redacted])");
    }
}
