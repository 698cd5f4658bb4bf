//! The protocols to which a connection may switch from HTTP.
//!
//! No guard sees what follows a switch. So only these are carried, and never one that could hold
//! more HTTP requests for the same app, such as `h2c` or `TLS/1.2`. A request that offers another is
//! served without the offer, as HTTP allows.

use super::matcher;
use crate::model::Origin;
use crate::model::matcher::TextMatch;
use envoy_types::pb::envoy::config::route::v3::HeaderMatcher;
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::http_connection_manager::UpgradeConfig;
use envoy_types::pb::envoy::r#type::matcher::v3::StringMatcher;
use itertools::Itertools;
use regex_syntax::escape;

/// Cloudflare carries no other.
const THROUGH_TUNNEL: &[&str] = &["websocket"];
const ON_LAN: &[&str] = &[
    "websocket",
    // kubectl's exec and port-forward.
    "spdy/3.1",
    // Tailscale's clients, at Headscale and at a relay.
    "tailscale-control-protocol",
    "derp",
    // Docker's attach.
    "tcp",
];

fn carried(origin: &Origin) -> &'static [&'static str] {
    if origin.is_fed_by_cloudflared() {
        THROUGH_TUNNEL
    } else {
        ON_LAN
    }
}

pub fn configs(origin: &Origin) -> Vec<UpgradeConfig> {
    let config = |protocol: &&str| UpgradeConfig {
        upgrade_type: (*protocol).into(),
        ..Default::default()
    };
    carried(origin).iter().map(config).collect()
}

/// Matches a request that asks for a protocol which is carried.
pub fn is_asked(origin: &Origin) -> HeaderMatcher {
    let protocols = carried(origin).iter().map(|name| escape(name)).join("|");
    matcher::header("upgrade", &TextMatch::Regex(format!("(?i){protocols}")))
}

/// Matches each protocol that the LAN does not carry. Envoy would answer its offer with 403.
pub fn all_others() -> StringMatcher {
    matcher::text(&TextMatch::Regex(format!("(?i){}", any_text_but(ON_LAN))))
}

/// RE2 has no negation. So the pattern follows the words, which are in ASCII, letter by letter. It
/// takes whatever leaves them, or ends where none of them does.
fn any_text_but(words: &[&str]) -> String {
    let rests_by_letter = words
        .iter()
        .filter_map(|word| word.split_at_checked(1))
        .into_group_map();
    let mut letters = String::new();
    let mut choices = Vec::new();
    for (letter, rests) in rests_by_letter.iter().sorted() {
        letters += &escape(letter);
        choices.push(escape(letter) + &any_text_but(rests));
    }
    if letters.is_empty() {
        choices.push(".+".into());
    } else {
        choices.push(format!("[^{letters}].*"));
    }
    if !words.contains(&"") {
        choices.push(String::new());
    }
    format!("(?:{})", choices.join("|"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_protocol_is_either_carried_or_ignored() {
        let ignored = regex::Regex::new(&format!("(?i)^{}$", any_text_but(ON_LAN))).unwrap();
        for protocol in ON_LAN {
            assert!(!ignored.is_match(&protocol.to_uppercase()), "{protocol}");
            assert!(ignored.is_match(&format!("{protocol}s")), "{protocol}");
            for length in 0..protocol.len() {
                assert!(ignored.is_match(&protocol[..length]), "{protocol}");
            }
        }
        for other in ["TLS/1.2", "h2c", "spdy/3x1", "tcp/ip"] {
            assert!(ignored.is_match(other), "{other}");
        }
    }
}
