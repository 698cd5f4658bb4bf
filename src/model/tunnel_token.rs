//! A tunnel's token: JSON in base64, with the account, the tunnel's id and its secret.

use super::Secret;
use super::fault::TokenFault;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;

/// `{"` in base64, with which every tunnel token begins.
const START: &str = "eyJ";
const ID_GROUP_LENGTHS: [usize; 5] = [8, 4, 4, 4, 12];

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct TunnelToken {
    pub account: String,
    pub id: String,
    /// In base64.
    pub secret: Secret,
    /// The token as cloudflared takes it.
    pub whole: Secret,
}

#[derive(Deserialize)]
struct Fields {
    #[serde(rename = "a")]
    account: String,
    #[serde(rename = "t")]
    id: String,
    #[serde(rename = "s")]
    secret: Secret,
}

impl TunnelToken {
    pub fn parse(token: &Secret) -> Result<Self, TokenFault> {
        let text = token.expose();
        let Some(fields) = fields(text) else {
            return Err(why_unreadable(text));
        };
        Ok(Self {
            account: fields.account,
            id: fields.id.to_ascii_lowercase(),
            secret: fields.secret,
            whole: token.clone(),
        })
    }

    pub fn digest(&self) -> String {
        super::digest(&[self.whole.expose()], 16)
    }
}

fn fields(text: &str) -> Option<Fields> {
    let json = BASE64_STANDARD.decode(text).ok()?;
    let fields: Fields = serde_json::from_slice(&json).ok()?;
    let has_secret = BASE64_STANDARD.decode(fields.secret.expose()).is_ok();
    let is_whole = has_secret && !fields.account.is_empty() && is_uuid(&fields.id);
    is_whole.then_some(fields)
}

fn is_uuid(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_hexdigit() || byte == b'-';
    text.bytes().all(is_allowed) && text.split('-').map(str::len).eq(ID_GROUP_LENGTHS)
}

fn why_unreadable(text: &str) -> TokenFault {
    let mut words = text.split(|letter: char| letter.is_whitespace() || letter == '=');
    if is_uuid(text) {
        TokenFault::IdAsTunnelToken
    } else if looks_like_api_token(text) {
        TokenFault::ApiTokenAsTunnelToken
    } else if !text.starts_with(START) && words.any(|word| word.starts_with(START)) {
        TokenFault::WordsAroundTunnelToken
    } else {
        TokenFault::MalformedTunnelToken
    }
}

/// A global key has 37 characters and an API token 40, or up to 53 with the newer prefixes.
fn looks_like_api_token(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (37..=53).contains(&text.len()) && text.bytes().all(is_allowed) && !text.starts_with(START)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "6ff42ae2-765d-4adf-8112-31c55c1551ef";

    fn token(id: &str) -> String {
        BASE64_STANDARD.encode(format!(r#"{{"a":"account","t":"{id}","s":"c2VjcmV0"}}"#))
    }

    #[test]
    fn a_token_gives_its_account_and_its_id() {
        let parsed = TunnelToken::parse(&token(&ID.to_uppercase()).into()).unwrap();
        assert_eq!((&*parsed.account, &*parsed.id), ("account", ID));
    }

    #[test]
    fn what_is_no_token_is_told_apart() {
        let whole = token(ID);
        let cases = [
            (whole[..whole.len() - 9].into(), "cut short"),
            (token("../../zones"), "cut short"),
            (
                format!("cloudflared service install {whole}"),
                "other words",
            ),
            (format!("TUNNEL_TOKEN={whole}"), "other words"),
            (ID.into(), "a tunnel's id"),
            ("x".repeat(40), "an API token"),
            (format!("cfut_{}", "x".repeat(48)), "an API token"),
        ];
        for (text, expected) in cases {
            let fault = TunnelToken::parse(&Secret::from(text.clone())).unwrap_err();
            assert!(fault.to_string().contains(expected), "{text}: {fault}");
        }
    }
}
