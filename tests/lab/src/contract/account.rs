//! Assumptions about tokens, Access and load balancing. An account may lack the last two.

use super::api::NotAllowed;
use super::{Assumption, Scratch, expect_fields};
use crate::{items, text};
use anyhow::{bail, ensure};
use serde_json::{Value, json};

pub const ASSUMPTIONS: &[Assumption] = &[
    (
        "An unknown token is refused with 9109, 400 or 401",
        unknown_token_is_refused,
    ),
    ("A Zero Trust team names its domain", team_has_a_domain),
    (
        "An Access application gets an audience, and keeps its name and its policy",
        application_is_kept,
    ),
    (
        "A pool is taken with one region, and a monitor of 60 s",
        pool_is_taken,
    ),
];

fn unknown_token_is_refused(scratch: &Scratch) -> anyhow::Result<()> {
    let mut stranger = scratch.api.clone();
    stranger.token = "0".repeat(40);
    let reply = stranger.send("GET", "/zones", Value::Null)?;
    let is_refused = reply.has_code(9109) || matches!(reply.status, 400 | 401);
    ensure!(is_refused, "the answer is {}", reply.describe());
    Ok(())
}

fn team_has_a_domain(scratch: &Scratch) -> anyhow::Result<()> {
    let team = scratch
        .api
        .get(&format!("{}/access/organizations", scratch.account))?;
    ensure!(
        !text(&team["auth_domain"]).is_empty(),
        "it has no auth_domain"
    );
    Ok(())
}

fn application_is_kept(scratch: &Scratch) -> anyhow::Result<()> {
    let make = |collection: &str, fields| {
        let path = format!("{}/access/{collection}", scratch.account);
        scratch.api.call("POST", &path, fields)
    };
    let name = format!("{} edgepod:1:owner:object", scratch.tag);
    let include = json!([{"email": {"email": "nobody@example.com"}}]);
    let policy = make(
        "policies",
        json!({"name": name, "decision": "allow", "include": include}),
    )?;
    let host = scratch.hostname("access");
    let application = make(
        "apps",
        json!({
            "name": name,
            "type": "self_hosted",
            "domain": host,
            "destinations": [{"type": "public", "uri": host}],
            "policies": [{"id": policy["id"], "precedence": 1}],
        }),
    )?;
    ensure!(!text(&application["aud"]).is_empty(), "it has no aud");
    expect_fields(&application, &json!({"name": name, "domain": host}))?;
    expect_fields(&application["policies"][0], &json!({"id": policy["id"]}))
}

/// The pool is disabled, so that nothing is probed. A pool can be billed, so none is made in an
/// account that has none yet.
fn pool_is_taken(scratch: &Scratch) -> anyhow::Result<()> {
    let path = |collection: &str| format!("{}/load_balancers/{collection}", scratch.account);
    if items(&scratch.api.get(&path("pools"))?).is_empty() {
        bail!(NotAllowed("the account does not use Load Balancing".into()));
    }
    let monitor = json!({
        "description": scratch.tag,
        "type": "https",
        "expected_codes": "2xx",
        "interval": 60,
    });
    let monitor = scratch.api.call("POST", &path("monitors"), monitor)?;
    let kept = json!({
        "name": scratch.tag,
        "enabled": false,
        "monitor": monitor["id"],
        "check_regions": ["WEU"],
    });
    let mut pool = kept.clone();
    pool["origins"] = json!([{"name": "none", "address": "example.net"}]);
    expect_fields(&scratch.api.call("POST", &path("pools"), pool)?, &kept)
}
