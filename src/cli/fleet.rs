//! `edgepod fleet`: which sites are up, from Cloudflare alone.

use super::options::{self, Mode};
use super::output::{Output, or_dash, print_json, table};
use crate::cloudflare::account::reach;
use crate::cloudflare::fleet::{self, Fleet, SiteTunnel};
use crate::diagnose::finding::age;
use anyhow::{anyhow, ensure};
use itertools::Itertools;
use std::io::Write;

const PERMISSIONS: &str =
    "Account / Cloudflare Tunnel / Read, Zone / Zone / Read and Zone / DNS / Read";
const MAX_HOSTNAMES_IN_TABLE: usize = 3;

#[derive(clap::Args)]
#[command(mut_args = options::hide_those_of_resyncs)]
pub struct Arguments {
    /// Show only this site, with all of its hostnames
    #[arg(value_name = "SITE")]
    only: Option<String>,
    /// How the result is printed
    #[arg(long, short, env = "EDGEPOD_OUTPUT", default_value = "text")]
    output: Output,
    #[command(flatten)]
    cloudflare: options::Cloudflare,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let client = arguments.cloudflare.client_with_token(Mode::DryRun)?;
    let reach = reach(&client).await?;
    let accounts = match arguments.cloudflare.account_id() {
        Some(account) => vec![account],
        None => reach.accounts.iter().cloned().collect(),
    };
    ensure!(
        !accounts.is_empty(),
        "the token sees no account; give it {PERMISSIONS}"
    );
    let mut fleet = match fleet::read(&client, &reach, &accounts).await {
        Err(error) if error.is_forbidden() => {
            Err(anyhow!("{error}; give the token {PERMISSIONS}"))?
        }
        outcome => outcome?,
    };

    let mut most_hostnames = MAX_HOSTNAMES_IN_TABLE;
    if let Some(name) = &arguments.only {
        fleet.tunnels.retain(|tunnel| tunnel.site_name == *name);
        ensure!(
            !fleet.tunnels.is_empty(),
            "there is no site {name}; `edgepod fleet` lists them"
        );
        most_hostnames = usize::MAX;
    }
    match arguments.output {
        Output::Json => print_json(&fleet),
        Output::Text => print(&fleet, most_hostnames),
    }
}

fn print(fleet: &Fleet, most_hostnames: usize) -> anyhow::Result<()> {
    let titles = [
        "SITE",
        "TUNNEL",
        "STATE",
        "CONNECTORS",
        "CLOUDFLARED",
        "HOSTNAMES",
    ];
    let rows = fleet
        .tunnels
        .iter()
        .map(|tunnel| cells(tunnel, most_hostnames));
    let mut out = std::io::stdout();
    write!(
        out,
        "{}",
        table([titles.map(String::from)].into_iter().chain(rows))?
    )?;
    if !fleet.unread_zones.is_empty() {
        let zones = fleet.unread_zones.join(", ");
        writeln!(
            out,
            "\nHostnames in {zones} are missing; give the token Zone / DNS / Read there."
        )?;
    }
    Ok(())
}

fn cells(tunnel: &SiteTunnel, most_hostnames: usize) -> [String; 6] {
    let state = match (&tunnel.down_since, tunnel.status.as_str()) {
        (Some(since), _) => format!("down for {}, since {}", age(since), to_the_second(since)),
        (None, "inactive") => "never connected".into(),
        (None, status) => status.into(),
    };
    let versions = tunnel.connectors.iter().map(|connector| &connector.version);
    let mut hostnames = tunnel.hostnames.iter().take(most_hostnames).join(", ");
    if let more @ 1.. = tunnel.hostnames.len().saturating_sub(most_hostnames) {
        hostnames += &format!(" and {more} more");
    }
    [
        tunnel.site_name.clone(),
        tunnel.name.clone(),
        state,
        tunnel.connectors.len().to_string(),
        or_dash(versions.sorted().dedup().join(", ")),
        or_dash(hostnames),
    ]
}

fn to_the_second(time: &str) -> String {
    match time.parse::<jiff::Timestamp>() {
        Ok(time) => format!("{time:.0}"),
        Err(_) => time.into(),
    }
}
