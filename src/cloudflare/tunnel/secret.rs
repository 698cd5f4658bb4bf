//! The secret inside a tunnel's token.

use crate::model::{Secret, TunnelToken};
use base64::{Engine, prelude::BASE64_STANDARD};

pub fn from_token(token: &Secret) -> Option<Vec<u8>> {
    let secret = TunnelToken::parse(token).ok()?.secret;
    BASE64_STANDARD.decode(secret.expose()).ok()
}

/// Whether `token` has `secret`, which is in base64.
pub fn is_in_token(secret: &Secret, token: &Secret) -> bool {
    let Ok(secret) = BASE64_STANDARD.decode(secret.expose()) else {
        return false;
    };
    from_token(token) == Some(secret)
}
