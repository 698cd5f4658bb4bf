//! The checks that need Cloudflare's API. An API that does not answer says nothing of the token, and
//! must not hold up the checks that find a dead uplink.

use super::Flags;
use super::report::Report;
use crate::cli::options::Mode;
use crate::cloudflare::Client;
use crate::cloudflare::account::{Reach, reach};
use crate::controller::View;
use crate::diagnose::account::Account;
use crate::diagnose::finding::Finding;
use crate::diagnose::row::{Hop, Row};
use crate::diagnose::{connectors, token};
use crate::model::fault::{CloudflareFault, DiagnosisFault, PathFault};
use crate::model::{Fault, Secret, hostname::Host};
use crate::translate::Snapshot;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, timeout, timeout_at};

const FIRST_CALL_TIMEOUT: Duration = Duration::from_secs(4);
const UNAVAILABLE: &str = "CloudflareUnavailable";

/// A client of Cloudflare's API that only reads, and what its token sees.
pub struct Api {
    client: Client,
    pub reach: Reach,
}

pub enum Opening {
    Open(Api),
    OnlyTunnelToken,
    Refused(Fault),
    Unavailable(Fault),
}

/// What was found at Cloudflare, in two parts. The pods' own checks are reported between them.
#[derive(Default)]
pub struct Findings {
    pub of_token: Report,
    pub of_tunnels: Report,
    /// The hostnames whose records were read, and are right.
    pub recorded: BTreeSet<Host>,
}

pub async fn open(flags: &Flags, kube: &kube::Client, snapshot: &Snapshot) -> Opening {
    if token::is_tunnel_token_only(snapshot) {
        return Opening::OnlyTunnelToken;
    }
    match try_token(flags, kube, snapshot).await {
        Ok(api) => Opening::Open(api),
        Err(fault) if fault.reason() != UNAVAILABLE => Opening::Refused(fault),
        Err(fault) => match PathFault::of_clock("this machine", &fault.message()) {
            Some(of_clock) => Opening::Refused(of_clock.into()),
            None => Opening::Unavailable(fault),
        },
    }
}

async fn try_token(flags: &Flags, kube: &kube::Client, snapshot: &Snapshot) -> Result<Api, Fault> {
    let client = flags
        .cloudflare
        .client_with_fallback(token::pods_api_url(snapshot), Mode::DryRun)
        .map_err(|error| DiagnosisFault::InvalidSetting {
            why: format!("{error:#}"),
        })?;
    client.set_token(Some(api_token(flags, kube, snapshot).await?));
    let silent = |_| CloudflareFault::Unavailable {
        why: "Cloudflare's API does not answer from here".into(),
    };
    let reach = timeout(FIRST_CALL_TIMEOUT, reach(&client))
        .await
        .map_err(silent)?;
    let reach = reach.map_err(|error| error.fault())?;
    token::works_in_pod(snapshot)?;
    Ok(Api { client, reach })
}

/// The caller's token, or else the edge pod's.
async fn api_token(
    flags: &Flags,
    kube: &kube::Client,
    snapshot: &Snapshot,
) -> Result<Secret, Fault> {
    let fault = match flags.cloudflare.token().read() {
        Ok(token) => return Ok(token),
        Err(fault) => Box::new(fault),
    };
    token::pods_token(kube, snapshot)
        .await
        .map_err(|why| DiagnosisFault::NoTokenToBorrow { fault, why }.into())
}

impl Opening {
    pub fn api(&self) -> Option<&Api> {
        match self {
            Self::Open(api) => Some(api),
            _ => None,
        }
    }

    pub fn finding(&self) -> Finding {
        match self {
            Self::Open(_) => Finding::Ok(String::new()),
            Self::OnlyTunnelToken => Finding::Skipped("there is only a tunnel token".into()),
            Self::Refused(fault) => Finding::Failed(fault.clone()),
            Self::Unavailable(_) => Finding::Unknown("Cloudflare's API does not answer".into()),
        }
    }

    pub async fn examine(&self, view: &View, rows: &[Row], deadline: Instant) -> Findings {
        let mut findings = Findings::default();
        let api = match self {
            Self::Open(api) => api,
            Self::Unavailable(fault) => {
                findings.of_tunnels.fail("Cloudflare's API", fault);
                return findings;
            }
            Self::OnlyTunnelToken | Self::Refused(_) => return findings,
        };
        let account = &Account {
            client: &api.client,
            reach: &api.reach,
            view,
            rows,
        };
        let (permissions, connectors, records, certificates) = tokio::join!(
            timeout_at(deadline, account.permissions()),
            timeout_at(deadline, connectors::check(account)),
            timeout_at(deadline, account.records()),
            timeout_at(deadline, account.certificates()),
        );
        let connectors = connectors
            .ok()
            .map(|found| (found.way_out, found.only_ours));
        let (way_out, only_ours) = connectors.unzip();
        if records == Ok(Ok(())) {
            let with_record = rows.iter().filter(|row| row.dns == Hop::Ok);
            findings.recorded = with_record.map(|row| row.hostname.clone()).collect();
        }

        findings
            .of_token
            .add("permissions", &judge(permissions.ok()));
        findings.of_token.record("zones", account.zones());
        for (name, outcome) in [
            ("way out to the edge", way_out),
            ("only our connectors", only_ours),
            ("records at Cloudflare", records.ok()),
            ("certificates", certificates.ok()),
        ] {
            findings.of_tunnels.add(name, &judge(outcome));
        }
        findings
    }
}

/// There is no outcome if time ran out.
fn judge(outcome: Option<Result<(), Fault>>) -> Finding {
    match outcome {
        None => Finding::Unknown("Cloudflare's API did not answer in time".into()),
        Some(Err(fault)) if fault.reason() == UNAVAILABLE => Finding::Unknown(fault.message()),
        Some(outcome) => outcome.into(),
    }
}
