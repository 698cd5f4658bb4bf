//! `edgepod explain`: which rule takes a request, in a cluster or in files.

use super::install::read_snapshot;
use super::options::{ApiServer, Translation};
use super::output::{Output, or_dash, print_json, printable, table};
use crate::check;
use crate::controller::View;
use crate::diagnose::explain::{Entrance, Explainer, Explanation};
use crate::diagnose::exposure::Table;
use crate::model::trace::Request;
use crate::translate::Settings;
use crate::translate::own::ledger::Ledger;
use std::io::Write;
use std::path::PathBuf;
use url::Url;

#[derive(clap::Args)]
pub struct Arguments {
    /// Such as https://app.example.com/admin. With no scheme, it is https
    #[arg(value_parser = url)]
    url: Url,
    /// The request's method
    #[arg(long, short = 'X', default_value = "GET")]
    method: http::Method,
    /// One of the request's headers. May be repeated
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    /// The request comes by the LAN path, and not through Cloudflare
    #[arg(long)]
    from_lan: bool,
    /// Read these manifests, as `check` does, and not the cluster. The flags for routing apply only to them
    #[arg(long = "filename", short, value_name = "FILE|DIR|-")]
    files: Vec<PathBuf>,
    /// How the result is printed
    #[arg(long, short, env = "EDGEPOD_OUTPUT", default_value = "text")]
    output: Output,
    #[command(flatten)]
    api_server: ApiServer,
    #[command(flatten)]
    translation: Translation,
}

fn url(text: &str) -> Result<Url, String> {
    let whole = if text.contains("://") {
        text.into()
    } else {
        format!("https://{text}")
    };
    let url = Url::parse(&whole).map_err(|error| error.to_string())?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        _ => Err("it must start with https:// or http://".into()),
    }
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("write it as 'Name: value'")?;
    Ok((name.trim().to_lowercase(), value.trim().into()))
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let request = Request {
        method: arguments.method.to_string(),
        headers: arguments.headers.clone(),
        ..Request::to(&arguments.url)?
    };
    let explanation = if arguments.files.is_empty() {
        arguments.in_cluster(&request).await?
    } else {
        arguments.in_files(&request)?
    };
    match arguments.output {
        Output::Json => print_json(&explanation)?,
        Output::Text => arguments.print(&explanation, &mut std::io::stdout())?,
    }
    match (&explanation.taken_by, &explanation.entrance) {
        (Some(_), _) => Ok(()),
        (None, Some(_)) => anyhow::bail!("no rule takes this request"),
        (None, None) if arguments.from_lan => {
            anyhow::bail!(
                "the LAN path is off, or has no certificate for {}",
                request.host
            )
        }
        (None, None) => anyhow::bail!("no tunnel has {}", request.host),
    }
}

impl Arguments {
    async fn in_cluster(&self, request: &Request) -> anyhow::Result<Explanation> {
        let namespace = &self.translation.namespace;
        let kube = self.api_server.connect().await?;
        let snapshot = read_snapshot(&kube, namespace).await?;
        let (view, settings) = View::as_installed(&kube, namespace, snapshot).await?;
        let explainer = Explainer {
            table: &Table::of(&view, &settings),
            snapshot: &view.snapshot,
            request,
        };
        Ok(explainer.explain(self.entrance()))
    }

    fn in_files(&self, request: &Request) -> anyhow::Result<Explanation> {
        let settings = Settings {
            owner_id: "check".into(),
            ..self.translation.settings()
        };
        let outcome = check::run(check::read::all(&self.files)?, &settings);
        for refusal in outcome.report(false).refusals() {
            eprintln!("refused: {}", printable(&refusal));
        }
        let table = Table {
            model: &outcome.translation().model,
            translation: outcome.translation(),
            ledger: Ledger::stored(outcome.snapshot(), &settings),
        };
        let explainer = Explainer {
            table: &table,
            snapshot: outcome.snapshot(),
            request,
        };
        Ok(explainer.explain(self.entrance()))
    }

    fn entrance(&self) -> Entrance {
        if self.from_lan {
            Entrance::Lan
        } else {
            Entrance::Tunnel
        }
    }

    fn print(&self, explanation: &Explanation, out: &mut impl Write) -> anyhow::Result<()> {
        if let Some(entrance) = &explanation.entrance {
            writeln!(out, "{} {} arrives at {entrance}.\n", self.method, self.url)?;
        }
        if !explanation.candidates.is_empty() {
            let rows = explanation.candidates.iter();
            let rows = rows.map(|row| [&*row.object, &row.rule, &row.outcome]);
            let titles = ["OBJECT", "RULE", "OUTCOME"];
            writeln!(out, "{}", table([titles].into_iter().chain(rows))?)?;
        }
        if let Some(taken) = &explanation.taken_by {
            let facts = [
                [
                    "Taken by:",
                    &format!("{}, rule {}", taken.object, taken.path),
                ],
                ["Guard:", &taken.guard],
                ["Who may pass:", &taken.may_pass],
                ["Backends:", &or_dash(taken.backends.join(", "))],
            ];
            let fault = explanation.fault.iter().map(|fault| ["Fault:", fault]);
            write!(out, "{}", table(facts.into_iter().chain(fault))?)?;
        }
        Ok(())
    }
}
