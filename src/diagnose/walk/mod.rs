//! Judges each hop of one hostname, from an attempt and from what the cluster has recorded.
//!
//! ```text
//! the visit:  DNS ─▶ edge ─▶ connector ─▶ Envoy ─▶ guard ─▶ backend
//! each pod:                               Envoy ─▶ guard ─▶ backend, and each endpoint directly
//! ```
//!
//! A hop is `Ok` only if one of the two has got through it.

mod inside;
mod outside;
#[cfg(test)]
mod tests;
mod tried;

use super::attempt::Attempt;
use super::finding::{Finding, age};
use super::row::{Hop, Row};
use tried::Tried;

pub const HOPS: [&str; 6] = ["DNS", "edge", "connector", "Envoy", "guard", "backend"];

/// One finding for each of [`HOPS`].
pub type Walk = [Finding; HOPS.len()];

const ONLY_ON_LAN: &str = "it is served on the LAN alone";
const BY_HAND: &str = "a hand-written rule leads past Envoy";

/// `has_record` says that the hostname's record has been read at Cloudflare within a minute, and is right.
pub fn walk(row: &Row, attempt: Option<&Attempt>, has_record: bool) -> Walk {
    let tried = attempt.map(|attempt| Tried { row, attempt });
    let mut walk = match &tried {
        Some(tried) => tried.hops(),
        None => untried(row),
    };
    let [dns, _, connector, envoy, guard, backend] = &mut walk;
    if has_record && row.dns == Hop::Ok && matches!(dns, Finding::Unknown(_)) {
        *dns = Finding::Ok("its record at Cloudflare leads to the tunnel".into());
    }
    if let Some(chore) = row.dns.chore().filter(|_| !matches!(dns, Finding::Ok(_))) {
        *dns = Finding::Warning(chore.clone());
    }

    // What the cluster says of an object names its cure best. What it says of children may be old.
    if let (Some(fault), Finding::Unknown(_)) = (row.connections.fault(), &connector) {
        *connector = Finding::Failed(fault.clone());
    }
    let listener_fault = row
        .listener
        .fault()
        .filter(|fault| fault.reason() != "EnvoyDown");
    let (unmet_guard, route_fault) = match row.route.fault() {
        Some(fault) if fault.reason() == "GuardNotHonoured" => (Some(fault), None),
        other => (None, other),
    };
    let of_objects = [
        (row.dns.fault(), dns),
        (listener_fault.or(route_fault), envoy),
        (row.access.fault().or(unmet_guard), guard),
        (row.endpoints.fault(), backend),
    ];
    for (recorded, finding) in of_objects {
        if let Some(fault) = recorded {
            *finding = Finding::Failed(fault.clone());
        }
    }
    walk
}

fn untried(row: &Row) -> Walk {
    if row.hostname.is_any() || row.route == Hop::NoRoute {
        return HOPS.map(|_| Finding::Skipped("no request can be for it".into()));
    }
    let unknown = |since: &Option<String>| match since {
        Some(since) => Finding::Unknown(format!("not tried; recorded as ok {} ago", age(since))),
        None => Finding::Unknown("not tried".into()),
    };
    let [dns, connections] = [&row.recorded.dns, &row.recorded.connections];
    [dns, &None, connections, &None, &None, &None].map(unknown)
}

impl Tried<'_> {
    fn hops(&self) -> Walk {
        let skipped = |why: &str| Finding::Skipped(why.into());
        let mut hops = [
            self.dns(),
            self.edge(),
            self.connector(),
            self.envoy(),
            self.guard(),
            self.backend(),
        ];
        if self.attempt.target.tunnel.is_none() {
            hops[..3].fill(skipped(ONLY_ON_LAN));
        }
        if self.row.route == Hop::Rule {
            hops[3..5].fill(skipped(BY_HAND));
        }
        hops
    }
}
