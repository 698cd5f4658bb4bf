//! `edgepod doctor`: every check, from the cluster outwards and then along a request's way.
//!
//! The checks themselves are in `crate::diagnose`. Their order here matters, since the first that
//! fails is reported as the cause.

mod report;

use super::install::{Install, read_snapshot};
use super::options::{self, Mode};
use super::output::{Output, print_json};
use crate::cloudflare::Client;
use crate::cloudflare::account::{Reach, reach};
use crate::controller::View;
use crate::diagnose::account::Account;
use crate::diagnose::connectors::{self, Vantage};
use crate::diagnose::rights::{self, Rights};
use crate::diagnose::row::{Hop, HopName, Row};
use crate::diagnose::{cluster, pods, rows, token};
use crate::model::fault::{DiagnosisFault, RECORD_BY_HAND};
use crate::model::{Fault, Secret, hostname::Host};
use crate::telemetry::health;
use crate::translate::Snapshot;
use report::Report;
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Arguments {
    /// Follow only this hostname
    #[arg(value_parser = |text: &str| Host::parse(Some(text)))]
    host: Option<Host>,
    /// How the result is printed
    #[arg(long, short, env = "EDGEPOD_OUTPUT", default_value = "text")]
    output: Output,
    #[command(flatten)]
    install: Install,
    #[command(flatten)]
    state: options::StateDir,
    #[command(flatten)]
    cloudflare: options::Cloudflare,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut report = Report::default();
    examine(&arguments, &mut report).await;
    match arguments.output {
        Output::Json => print_json(&report)?,
        Output::Text => report.print(&mut std::io::stdout())?,
    }
    match report.first_failure() {
        Some(name) => anyhow::bail!("the first check that failed is: {name}"),
        None => Ok(()),
    }
}

/// Runs the checks. It returns `None` early if one fails that all the later ones depend on.
async fn examine(arguments: &Arguments, report: &mut Report) -> Option<()> {
    let namespace = &arguments.install.namespace;

    let kube = report.require("API server", connect(&arguments.install).await)?;
    report.require("CRDs", cluster::crds(&kube).await)?;
    match rights::check(&kube, namespace).await {
        Ok(Rights::AllGranted) => report.pass("RBAC"),
        Ok(Rights::CannotAsk) => report.skip("RBAC", "you may not create SubjectAccessReviews"),
        Err(fault) => report.fail("RBAC", &fault),
    }
    let mut snapshot = report.require("objects can be read", list(&kube, namespace).await)?;
    report.record("Pod Security", cluster::pod_security(&snapshot, namespace));
    report.record(
        "controller",
        cluster::controller(&kube, &snapshot, namespace).await,
    );

    if let Some(outcome) = token::tunnel_token_works(&snapshot) {
        report.record("tunnel from a token", outcome);
    }
    // Without a token that works, the checks at Cloudflare are left out and the rest go on.
    let api = if token::is_tunnel_token_only(&snapshot) {
        report.skip("API token", "there is only a tunnel token");
        None
    } else {
        report.require("API token", open_api(arguments, &kube, &snapshot).await)
    };
    snapshot.zones = api.as_ref().map(|api| Arc::new(api.reach.zones.clone()));
    let installed = View::as_installed(&kube, namespace, snapshot).await;
    let (view, _) = report.require("settings", installed)?;
    let rows = rows_asked_about(arguments, &view, report)?;
    let account = api.as_ref().map(|api| Account {
        client: &api.client,
        reach: &api.reach,
        view: &view,
        rows: &rows,
    });

    if let Some(account) = &account {
        report.record("permissions", account.permissions().await);
        report.record("zones", account.zones());
    }
    report.record("ports", cluster::ports(&view.snapshot));
    if let Some(account) = &account {
        let connectors = connectors::check(account, vantage(&arguments.state)).await;
        report.record("way out to the edge", connectors.way_out);
        report.record("only our connectors", connectors.only_ours);
        report.record("records at Cloudflare", account.records().await);
        report.record("certificates", account.certificates().await);
    }
    examine_edge_pods(&kube, &view.snapshot, namespace, report).await;
    if let Some(mesh) = &view.translation.mesh {
        match (&mesh.fault, &arguments.host) {
            (None, _) => report.pass("Consul mesh"),
            (Some(fault), None) => report.fail("Consul mesh", fault),
            // One hostname may well be served all the same.
            (Some(fault), Some(_)) => report.warn("Consul mesh", fault),
        }
    }
    for row in &rows {
        examine_row(row, account.as_ref(), report);
    }
    if arguments.host.is_none() {
        add_remaining_faults(&view, report);
    }
    Some(())
}

async fn connect(install: &Install) -> Result<kube::Client, Fault> {
    install.connect().await.map_err(|error| {
        let why = format!("{error:#}");
        DiagnosisFault::ApiServerUnreachable { why }.into()
    })
}

async fn list(kube: &kube::Client, namespace: &str) -> Result<Snapshot, Fault> {
    read_snapshot(kube, namespace).await.map_err(|error| {
        let why = format!("{error:#}");
        DiagnosisFault::CannotList { why }.into()
    })
}

/// A client of Cloudflare's API that only reads, and what its token sees.
struct Api {
    client: Client,
    reach: Reach,
}

async fn open_api(
    arguments: &Arguments,
    kube: &kube::Client,
    snapshot: &Snapshot,
) -> Result<Api, Fault> {
    let client = arguments
        .cloudflare
        .client_with_fallback(token::pods_api_url(snapshot), Mode::DryRun)
        .map_err(|error| DiagnosisFault::InvalidSetting {
            why: format!("{error:#}"),
        })?;
    client.set_token(Some(api_token(arguments, kube, snapshot).await?));
    let reach = reach(&client).await.map_err(|error| error.fault())?;
    token::works_in_pod(snapshot)?;
    Ok(Api { client, reach })
}

/// The caller's token, or else the edge pod's.
async fn api_token(
    arguments: &Arguments,
    kube: &kube::Client,
    snapshot: &Snapshot,
) -> Result<Secret, Fault> {
    let fault = match arguments.cloudflare.token().read() {
        Ok(token) => return Ok(token),
        Err(fault) => Box::new(fault),
    };
    token::pods_token(kube, snapshot)
        .await
        .map_err(|why| DiagnosisFault::NoTokenToBorrow { fault, why }.into())
}

/// `None` if the one hostname that was asked about is not published.
fn rows_asked_about(arguments: &Arguments, view: &View, report: &mut Report) -> Option<Vec<Row>> {
    let Some(host) = &arguments.host else {
        return Some(rows::all(view));
    };
    match rows::for_host(view, host) {
        Ok(rows) => Some(rows),
        Err(fault) => {
            report.fail(host.as_str(), &fault);
            None
        }
    }
}

/// A running edgepod's health socket in the state folder shows that this is its pod.
fn vantage(state: &options::StateDir) -> Vantage {
    if state.path().join(health::SOCKET).exists() {
        Vantage::OnNode
    } else {
        Vantage::Elsewhere
    }
}

async fn examine_edge_pods(
    kube: &kube::Client,
    snapshot: &Snapshot,
    namespace: &str,
    report: &mut Report,
) {
    match pods::any_is_ready(kube, snapshot).await {
        None => return,
        Some(Err(fault)) => return report.fail("edge pod", &fault),
        Some(Ok(())) => report.pass("edge pod"),
    }
    match pods::has_second_node(kube, snapshot, namespace).await {
        None => {}
        Some(Err(fault)) => report.warn("a second way in", &fault),
        Some(Ok(())) => report.pass("a second way in"),
    }
}

/// Reports the first broken hop of one hostname.
fn examine_row(row: &Row, account: Option<&Account>, report: &mut Report) {
    // Cloudflare has just been asked about the connections of what Envoy serves, and its answer is
    // newer than the count in the tunnel's status.
    let connections_were_checked = account.is_some() && row.listener != Hop::NotApplicable;
    for (hop, fault) in row.faults() {
        if hop == HopName::Connections && connections_were_checked {
            continue;
        }
        report.fail(&format!("{}: {hop}", row.hostname), fault);
        return;
    }
    match row.dns.chore() {
        Some(chore) => report.warn(&format!("{}: {}", row.hostname, HopName::Dns), chore),
        None => report.pass(row.hostname.as_str()),
    }
}

/// Reports each fault of an object that no check has told of.
fn add_remaining_faults(view: &View, report: &mut Report) {
    let faults = view.translation.faults.iter();
    let remaining: Vec<_> = faults
        .filter(|(_, fault)| !report.mentions(fault) && fault.reason() != RECORD_BY_HAND)
        .collect();
    for (object, fault) in remaining {
        report.fail(&object.to_string(), fault);
    }
}
