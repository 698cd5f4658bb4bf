//! Says who may pass a guard.

use crate::api::access_policy::AccessSpec;
use crate::check::rules::describe;
use crate::model::policy::Demand;
use itertools::Itertools;
use std::collections::BTreeMap;

pub const HAS_CERTIFICATE: &str = "devices with a certificate of its CA";
const MAX_USERS_NAMED: usize = 5;

pub fn allowed_by(spec: &AccessSpec) -> Option<String> {
    let allow = spec.allow.as_ref()?;
    let lists = [
        ("", &allow.emails),
        ("*@", &allow.email_domains),
        ("group ", &allow.groups),
        ("service token ", &allow.service_tokens),
        ("anyone at ", &allow.addresses),
    ];
    let mut entries = lists
        .into_iter()
        .flat_map(|(kind, list)| list.iter().map(move |entry| format!("{kind}{entry}")));
    let mut allowed = entries.join(", ");
    if let Some(from) = &spec.login_from {
        let places = from.countries.iter().chain(&from.addresses).join(", ");
        allowed += &format!(", who log in from {places}");
    }
    Some(allowed)
}

/// A list that only denies some addresses keeps nothing private.
pub fn admits_strangers(demand: &Demand) -> bool {
    match demand {
        Demand::Addresses(list) => {
            list.allow.is_empty() || list.allow.iter().any(|range| range.prefix_len() == 0)
        }
        Demand::AnyOf(choices) => choices.iter().any(admits_strangers),
        _ => false,
    }
}

pub fn admitted_by(demand: &Demand) -> String {
    let with_claims = |claims: &BTreeMap<String, Vec<String>>| -> String {
        let with = |(name, values): (_, &Vec<_>)| format!(" with {name} {}", values.join(" or "));
        claims.iter().map(with).collect()
    };
    match demand {
        Demand::Addresses(_) => format!("anyone with an {}", describe(demand)),
        Demand::Password(passwords) => {
            let named = passwords.hashes.keys().take(MAX_USERS_NAMED).join(", ");
            match passwords.hashes.len().saturating_sub(MAX_USERS_NAMED) {
                0 => named,
                more => format!("{named} and {more} more"),
            }
        }
        Demand::Forward(_) => "whoever the auth service admits".into(),
        Demand::Jwt(jwt) => format!(
            "users of {}{}",
            jwt.issuer,
            with_claims(&jwt.required_claims)
        ),
        Demand::Oidc(oidc) => format!(
            "users of {}{}",
            oidc.issuer,
            with_claims(&oidc.required_claims)
        ),
        Demand::ClientCertificate(_) => HAS_CERTIFICATE.into(),
        Demand::AnyOf(choices) => choices.iter().map(admitted_by).join("; or "),
        Demand::Unmet => "no one".into(),
    }
}
