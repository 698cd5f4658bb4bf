//! The types of DNS record whose content is a row of fields, as in a zone file.

use super::hostname;
use itertools::Itertools;
use serde_json::{Map, Value};

/// The keys of a service binding's parameters, in the order in which DNS holds them.
const PARAMETER_KEYS: [&str; 8] = [
    "mandatory",
    "alpn",
    "no-default-alpn",
    "port",
    "ipv4hint",
    "ech",
    "ipv6hint",
    "dohpath",
];

#[derive(Clone, Copy)]
enum Field {
    Byte,
    Number,
    /// A hostname, or `.` for none.
    Name,
    /// The rest of the row, as hexadecimal digits.
    Hex,
    /// The rest of the row, as `key=value` pairs.
    Parameters,
}

/// The fields of one type, by Cloudflare's names, and a row to show a user.
pub struct Layout {
    fields: &'static [(&'static str, Field)],
    pub example: &'static str,
}

impl Layout {
    pub fn of(record_type: &str) -> Option<Self> {
        use Field::{Byte, Hex, Name, Number, Parameters};
        let (fields, example): (&[_], _) = match record_type {
            "MX" => (
                &[("priority", Number), ("content", Name)],
                "10 mail.example.com",
            ),
            "SRV" => (
                &[
                    ("priority", Number),
                    ("weight", Number),
                    ("port", Number),
                    ("target", Name),
                ],
                "10 5 5060 sip.example.com",
            ),
            "HTTPS" | "SVCB" => (
                &[
                    ("priority", Number),
                    ("target", Name),
                    ("value", Parameters),
                ],
                "1 . alpn=h3,h2",
            ),
            "TLSA" => (
                &[
                    ("usage", Byte),
                    ("selector", Byte),
                    ("matching_type", Byte),
                    ("certificate", Hex),
                ],
                "3 1 1 0c72ac70",
            ),
            "SSHFP" => (
                &[("algorithm", Byte), ("type", Byte), ("fingerprint", Hex)],
                "4 2 0c72ac70",
            ),
            "DS" => (
                &[
                    ("key_tag", Number),
                    ("algorithm", Byte),
                    ("digest_type", Byte),
                    ("digest", Hex),
                ],
                "2371 13 2 0c72ac70",
            ),
            _ => return None,
        };
        Some(Self { fields, example })
    }

    /// The names of the fields, as a user reads them.
    pub fn describe(&self) -> String {
        let name = |(name, field): &(&'static str, Field)| match field {
            Field::Name => "target",
            Field::Parameters => "parameters",
            _ => name,
        };
        self.fields.iter().map(name).join(", ")
    }

    /// Reads a row into its fields, each in its one spelling.
    pub fn parse(&self, row: &str) -> Option<Map<String, Value>> {
        let mut words = row.split_whitespace();
        let mut fields = Map::new();
        for (name, field) in self.fields {
            let value = match field {
                Field::Byte => words.next()?.parse::<u8>().ok()?.into(),
                Field::Number => words.next()?.parse::<u16>().ok()?.into(),
                Field::Name => target(words.next()?)?.into(),
                Field::Hex => hex(&words.join(""))?.into(),
                Field::Parameters => parameters(&mut words)?.into(),
            };
            fields.insert((*name).into(), value);
        }
        words.next().is_none().then_some(fields)
    }

    /// Writes the fields that `field` finds as a row.
    pub fn row<'a>(&self, field: impl Fn(&str) -> &'a Value) -> String {
        let mut words = self.fields.iter().map(|(name, _)| match field(name) {
            Value::String(text) => text.clone(),
            Value::Null => String::new(),
            other => other.to_string(),
        });
        words.join(" ").trim_end().into()
    }

    /// The one spelling of a row, so that equal rows compare equal.
    pub fn spell(&self, row: &str) -> Option<String> {
        let fields = self.parse(row)?;
        Some(self.row(|name| &fields[name]))
    }
}

fn target(word: &str) -> Option<String> {
    if word == "." {
        return Some(word.into());
    }
    hostname::normalise(word).ok()
}

fn hex(digits: &str) -> Option<String> {
    let is_whole_bytes = !digits.is_empty() && digits.len().is_multiple_of(2);
    let is_hex = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    (is_whole_bytes && is_hex).then(|| digits.to_ascii_lowercase())
}

/// Cloudflare shows each value in quotes.
fn parameters<'a>(words: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut by_number = Vec::new();
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        let number = match PARAMETER_KEYS.iter().position(|known| *known == key) {
            Some(number) => number,
            None => key.strip_prefix("key")?.parse().ok()?,
        };
        let unquoted = value
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
            .unwrap_or(value);
        let spelt = match unquoted {
            "" => key.to_owned(),
            _ if unquoted.contains('"') => return None,
            _ => format!("{key}=\"{unquoted}\""),
        };
        by_number.push((number, spelt));
    }
    by_number.sort();
    Some(by_number.into_iter().map(|(_, spelt)| spelt).join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_has_one_spelling_or_none() {
        let cases = [
            ("MX", " 10  Mail.Example.com. ", Some("10 mail.example.com")),
            ("MX", "0 .", Some("0 .")),
            ("MX", "mail.example.com", None),
            ("MX", "65536 mail.example.com", None),
            ("MX", "10 a.test b.test", None),
            ("SRV", "1 2 443 A.test.", Some("1 2 443 a.test")),
            ("SRV", "2 443 a.test", None),
            ("HTTPS", "0 a.test", Some("0 a.test")),
            (
                "HTTPS",
                r#"1 . port=8 alpn="h2""#,
                Some(r#"1 . alpn="h2" port="8""#),
            ),
            (
                "HTTPS",
                "1 . key99=a no-default-alpn",
                Some(r#"1 . no-default-alpn key99="a""#),
            ),
            ("HTTPS", "1 . alpm=h2", None),
            ("SVCB", r#"1 . alpn="h2 h3""#, None),
            ("TLSA", "3 1 1 AB cd", Some("3 1 1 abcd")),
            ("SSHFP", "4 2 abc", None),
            ("DS", "1 256 2 ab", None),
        ];
        for (record_type, row, expected) in cases {
            let layout = Layout::of(record_type).unwrap();
            assert_eq!(
                layout.spell(row).as_deref(),
                expected,
                "{record_type} {row}"
            );
            assert!(layout.spell(layout.example).is_some(), "{record_type}");
        }
    }
}
