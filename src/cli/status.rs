//! `edgepod status`. It asks only the cluster, so it needs no token.

use super::install::{Install, LIST_TIMEOUT, cannot_list, read_snapshot};
use super::output::{Colour, Output};
use crate::api::edge_pod::Handoff;
use crate::cluster::watch::Cache;
use crate::controller::View;
use crate::diagnose::row::{Hop, Row};
use crate::diagnose::rows;
use crate::translate::Snapshot;
use anyhow::Context;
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
    let (view, _) = View::as_installed(kube, &arguments.install.namespace, snapshot).await?;
    let rows = rows::all(&view);
    match arguments.output {
        Output::Json if arguments.watch => Ok(format!("{}\n", as_json(&rows, &view.handoff))),
        Output::Json => Ok(format!("{:#}\n", as_json(&rows, &view.handoff))),
        Output::Text => as_text(&rows, &view.handoff),
    }
}

fn as_json(rows: &[Row], handoff: &Handoff) -> Value {
    json!({
        "handoff": {"phase": handoff.phase, "waitingFor": handoff.waiting_for},
        "hostnames": rows,
    })
}

/// The table, then the first fault of each row, then the state of the hand-off.
fn as_text(rows: &[Row], handoff: &Handoff) -> anyhow::Result<String> {
    let mut out = TabWriter::new(Vec::new()).ansi(true);
    writeln!(
        out,
        "HOSTNAME\tDNS\tACCESS\tTUNNEL\tCONNECTIONS\tLISTENER\tROUTE\tENDPOINTS\tOBJECT"
    )?;
    for row in rows {
        writeln!(out, "{}", cells(row).join("\t"))?;
    }
    for row in rows {
        let first_fault = row.faults().next().map(|(_, fault)| fault);
        if let Some(fault) = first_fault.or(row.dns.chore()) {
            writeln!(out, "\n{}: {fault}", row.hostname)?;
        }
    }

    write!(out, "\nHand-off: {:?}", handoff.phase)?;
    if !handoff.waiting_for.is_empty() {
        write!(out, ", waiting for {}", handoff.waiting_for)?;
    }
    writeln!(out)?;

    out.flush()?;
    Ok(String::from_utf8(out.into_inner()?)?)
}

fn cells(row: &Row) -> [String; 9] {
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
