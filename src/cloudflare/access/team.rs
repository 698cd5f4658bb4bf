//! An account's Zero Trust team, whose keys sign the tokens that Envoy verifies.

use crate::cloudflare::compare::{items, text};
use crate::cloudflare::endpoints::AccessCalls;
use crate::cloudflare::{Client, Error};
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Team {
    pub domain: String,
    /// The public keys, as a JWKS.
    pub keys: String,
}

pub async fn read(client: &Client, calls: AccessCalls<'_>) -> Result<Team, Error> {
    let organization: Value = client.call(calls.organization()).await?;
    at_domain(client, text(&organization["auth_domain"])).await
}

/// The keys are public, so this needs no token.
pub async fn at_domain(client: &Client, domain: &str) -> Result<Team, Error> {
    let url = format!("https://{domain}/cdn-cgi/access/certs");
    let published = client.fetch_public(&url).await?;

    let mut keys: Vec<Value> = items(&published["keys"])
        .iter()
        .filter(|key| key["kty"] == "RSA" && key["n"].is_string())
        .map(essential_fields)
        .collect();
    if keys.is_empty() {
        return Err(Error::Unavailable(format!("{url} lists no key")));
    }
    // The keys are stored, so another order must not look like a change.
    keys.sort_by_key(Value::to_string);
    Ok(Team {
        domain: domain.into(),
        keys: json!({"keys": keys}).to_string(),
    })
}

fn essential_fields(key: &Value) -> Value {
    json!({"kty": "RSA", "alg": "RS256", "kid": key["kid"], "n": key["n"], "e": key["e"]})
}
