//! `edgepod status`. It asks only the cluster, so it needs no token.

use super::install::{Install, LIST_TIMEOUT, cannot_list, read_snapshot};
use super::output::{Colour, Output, or_dash, printable, table};
use crate::api::condition::{self, READY};
use crate::api::edge_pod::Handoff;
use crate::cluster::watch::Cache;
use crate::controller::View;
use crate::diagnose::exposure::{Exposure, Table, stray_policies};
use crate::diagnose::finding::{age, as_recorded};
use crate::diagnose::row::{Hop, Recorded, Row};
use crate::diagnose::{cluster, rows};
use crate::translate::{Snapshot, unready};
use anyhow::Context;
use itertools::Itertools;
use serde_json::{Value, json};
use std::io::{self, IsTerminal, Write};
use std::time::Duration;
use tabwriter::TabWriter;

/// The least time between two printings of `--watch`.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
const CLEAR_SCREEN: &str = "\x1b[2J\x1b[H";

#[derive(clap::Args)]
pub struct Arguments {
    /// How the result is printed
    #[arg(long, short, env = "EDGEPOD_OUTPUT", default_value = "text")]
    output: Output,
    /// Print it again whenever it changes. As JSON, each is one line
    #[arg(long, short, env = "EDGEPOD_WATCH")]
    watch: bool,
    #[command(flatten)]
    install: Install,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let kube = arguments.install.connect().await?;
    let namespace = &arguments.install.namespace;
    if arguments.watch {
        loop {
            let cache = Cache::new(kube.clone());
            tokio::select! {
                outcome = print_changes(&arguments, &kube, &cache) => return outcome,
                () = cache.run(namespace) => {}
                () = cache.outdated() => {}
            }
        }
    }
    let snapshot = read_snapshot(&kube, namespace).await?;
    let text = render(&arguments, &kube, snapshot).await?;
    io::stdout().write_all(text.as_bytes())?;
    Ok(())
}

/// Returns only with an error.
async fn print_changes(
    arguments: &Arguments,
    kube: &kube::Client,
    cache: &Cache,
) -> anyhow::Result<()> {
    let mut out = io::stdout();
    let redraws = matches!(arguments.output, Output::Text) && out.is_terminal();
    let before_each = if redraws { CLEAR_SCREEN } else { "" };

    let first = tokio::time::timeout(LIST_TIMEOUT, cache.next()).await;
    let mut snapshot = first.with_context(|| cannot_list(cache))?;
    let mut last_text = String::new();
    loop {
        let text = render(arguments, kube, snapshot).await?;
        if text != last_text {
            write!(out, "{before_each}{text}")?;
            last_text = text;
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
        snapshot = cache.next().await;
    }
}

async fn render(
    arguments: &Arguments,
    kube: &kube::Client,
    snapshot: Snapshot,
) -> anyhow::Result<String> {
    let namespace = &arguments.install.namespace;
    let (view, settings) = View::as_installed(kube, namespace, snapshot).await?;
    let status = Status {
        rows: rows::all(&view),
        exposures: Table::of(&view, &settings).exposures(),
        stray_policies: stray_policies(&view.translation)
            .map(|(policy, fault)| format!("{policy}: {}", fault.message()))
            .collect(),
        install_fault: install_fault(&view.snapshot),
        handoff: &view.handoff,
        is_led: cluster::seems_led(kube, namespace).await,
    };
    match arguments.output {
        Output::Json if arguments.watch => Ok(format!("{}\n", status.as_json())),
        Output::Json => Ok(format!("{:#}\n", status.as_json())),
        Output::Text => status.as_text(),
    }
}

/// Why the EdgePod is not ready. A missing token, for one, is the cause of every row's fault.
fn install_fault(snapshot: &Snapshot) -> Option<String> {
    let status = snapshot.installs.values().next()?.status.as_ref()?;
    let fault = unready(&status.conditions)?;
    let since = &condition::find(&status.conditions, READY)?.last_transition_time;
    Some(as_recorded(fault, since).message())
}

struct Status<'a> {
    rows: Vec<Row>,
    exposures: Vec<Exposure>,
    stray_policies: Vec<String>,
    install_fault: Option<String>,
    handoff: &'a Handoff,
    is_led: Option<bool>,
}

impl Status<'_> {
    fn as_json(&self) -> Value {
        json!({
            "handoff": {"phase": self.handoff.phase, "waitingFor": self.handoff.waiting_for},
            "hostnames": self.rows,
            "exposed": self.exposures,
            "strayPolicies": self.stray_policies,
            "installFault": self.install_fault,
            "isLed": self.is_led,
        })
    }

    /// The hops, what is exposed, the first fault of each row, and the state of the hand-off.
    fn as_text(&self) -> anyhow::Result<String> {
        let mut out = TabWriter::new(Vec::new()).ansi(true);
        writeln!(
            out,
            "HOSTNAME\tDNS\tACCESS\tTUNNEL\tCONNECTIONS\tLISTENER\tROUTE\tENDPOINTS\tRECORDED\tOBJECT"
        )?;
        for row in &self.rows {
            writeln!(out, "{}", cells(row).join("\t"))?;
        }
        write!(out, "\n{}", exposure_table(&self.exposures)?)?;
        for policy in &self.stray_policies {
            writeln!(out, "\n{}", printable(policy))?;
        }
        for row in &self.rows {
            let first_fault = row.faults().next().map(|(_, fault)| fault);
            if let Some(fault) = first_fault.or(row.dns.chore()) {
                writeln!(out, "\n{}: {}", row.hostname, printable(&fault.message()))?;
            }
        }
        if let Some(fault) = &self.install_fault {
            writeln!(out, "\nedgepod is not ready: {}", printable(fault))?;
        }
        if self.is_led == Some(false) {
            let warning = "No edgepod leads, so nothing above is kept up. Run `edgepod doctor`.";
            writeln!(out, "\n{}", Colour::Red.paint(warning))?;
        }

        write!(out, "\nHand-off: {:?}", self.handoff.phase)?;
        if !self.handoff.waiting_for.is_empty() {
            write!(out, ", waiting for {}", self.handoff.waiting_for)?;
        }
        writeln!(out)?;

        out.flush()?;
        Ok(String::from_utf8(out.into_inner()?)?)
    }
}

fn exposure_table(exposures: &[Exposure]) -> anyhow::Result<String> {
    let titles = [
        "HOSTNAME",
        "PATH",
        "ENTRANCES",
        "GUARD",
        "WHO MAY PASS",
        "OWNER",
        "BACKENDS",
    ];
    let rows = exposures.iter().map(|exposure| {
        [
            exposure.hostname.clone(),
            exposure.path.clone(),
            exposure.entrances.iter().join(","),
            exposure.guard.clone(),
            exposure.may_pass.clone(),
            exposure.owner.clone().unwrap_or("-".into()),
            or_dash(exposure.backends.join(",")),
        ]
    });
    table([titles.map(String::from)].into_iter().chain(rows))
}

/// How long ago each hop that comes from a status was written there.
fn ages(recorded: &Recorded) -> String {
    let hops = [
        ("DNS", &recorded.dns),
        ("connections", &recorded.connections),
    ];
    let mut ages = hops
        .into_iter()
        .filter_map(|(hop, since)| Some(format!("{hop} {}", age(since.as_ref()?))));
    or_dash(ages.join(", "))
}

fn cells(row: &Row) -> [String; 10] {
    let tunnel = match &row.tunnel {
        Some(tunnel) => tunnel.to_string(),
        None => "-".into(),
    };
    [
        row.hostname.to_string(),
        hop_cell(&row.dns),
        hop_cell(&row.access),
        tunnel,
        hop_cell(&row.connections),
        hop_cell(&row.listener),
        hop_cell(&row.route),
        hop_cell(&row.endpoints),
        ages(&row.recorded),
        row.objects.join(", "),
    ]
}

fn hop_cell(hop: &Hop) -> String {
    let colour = if hop.is_good() {
        Colour::Green
    } else {
        Colour::Red
    };
    colour.paint(&hop.state())
}
