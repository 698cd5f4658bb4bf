//! `edgepod enroll`: its flags, and what it prints and writes.

use super::options::{self, Mode};
use super::{output, parse, survey};
use crate::api::access_policy::Allow;
use crate::cloudflare::account::{Reach, reach};
use crate::cloudflare::{Change, Error};
use crate::enroll::Site;
use crate::enroll::files::{self, File};
use crate::enroll::make::{Maker, NodeHosts, NodeWish, Tokens, Wishes};
use crate::enroll::undo::Remover;
use crate::model::hostname::Host;
use anyhow::{Context, anyhow, bail, ensure};
use itertools::Itertools;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Arguments {
    /// The site's name, which is also its cluster's clusterName
    #[arg(value_parser = parse::cluster_name)]
    site: String,
    /// A hostname that is to lead to the cluster, such as *.site-7.example.com. May be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = parse::public_host)]
    hostname: Vec<Host>,
    /// A node that is to have a way in of its own, for SSH and the API server. May be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parse::cluster_name)]
    node: Vec<String>,
    /// The nodes' hostnames are SITE-NODE-ssh.DOMAIN and SITE-NODE-api.DOMAIN
    #[arg(long, value_parser = parse::domain, requires = "node")]
    domain: Option<String>,
    #[command(flatten)]
    allow: Allowed,
    /// edgepod's namespace in the cluster
    #[arg(
        long,
        short,
        env = "EDGEPOD_NAMESPACE",
        default_value = "edgepod-system"
    )]
    namespace: String,
    /// Write the files to this folder, and do not print them
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Give the cluster and the named nodes new tokens. What is connected stays so, until it restarts
    #[arg(long)]
    rotate: bool,
    /// Also cut off what is connected, as after a theft
    #[arg(long, requires = "rotate")]
    disconnect: bool,
    /// Remove the site from Cloudflare or, with --node, only those nodes
    #[arg(long, conflicts_with_all = ["rotate", "hostname", "output_dir"])]
    undo: bool,
    /// Undo without asking
    #[arg(long, short, requires = "undo")]
    yes: bool,
    #[command(flatten)]
    cloudflare: options::Cloudflare,
}

#[derive(clap::Args)]
struct Allowed {
    /// Who may use the nodes' hostnames, by address
    #[arg(long, value_name = "EMAIL,…", value_delimiter = ',', requires = "node")]
    allow_emails: Vec<String>,
    /// Or by the domain of their address
    #[arg(
        long,
        value_name = "DOMAIN,…",
        value_delimiter = ',',
        requires = "node"
    )]
    allow_email_domains: Vec<String>,
    /// Or by Access group
    #[arg(long, value_name = "ID,…", value_delimiter = ',', requires = "node")]
    allow_groups: Vec<String>,
    /// Or by service token
    #[arg(long, value_name = "ID,…", value_delimiter = ',', requires = "node")]
    allow_service_tokens: Vec<String>,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    survey::log_warnings();
    let remote_site = Site {
        name: arguments.site.clone(),
        namespace: arguments.namespace.clone(),
    };
    if arguments.undo {
        return undo(&arguments, &remote_site).await;
    }

    let wishes = arguments.wishes(&remote_site)?;
    let client = arguments.cloudflare.client_with_token(Mode::Apply)?;
    let reach = reach(&client).await.map_err(explain)?;
    let hostnames: Vec<String> = wishes.hosts().map(ToString::to_string).collect();
    let mut changes = Vec::new();
    let mut maker = Maker {
        client: &client,
        reach: &reach,
        account: &arguments.account(&reach, &hostnames)?,
        changes: &mut changes,
    };
    let outcome = maker.make(&remote_site, &wishes).await;
    for change in &changes {
        eprintln!("{change}");
    }
    let enrolment = outcome.map_err(explain)?;
    if changes.is_empty() {
        eprintln!(
            "Site {} is enrolled already; nothing has changed.",
            remote_site.name
        );
    }
    if arguments.rotate && !enrolment.other_nodes.is_empty() {
        let nodes = enrolment.other_nodes.join(",");
        eprintln!("Some nodes keep their tokens. To rotate those too, add --node {nodes}");
    }

    let files = files::of(&remote_site, &enrolment)?;
    match &arguments.output_dir {
        Some(folder) => write_all(folder, &files),
        None => print_all(&files),
    }
}

impl Arguments {
    fn wishes(&self, remote_site: &Site) -> anyhow::Result<Wishes> {
        let allow = Allow {
            emails: self.allow.allow_emails.clone(),
            email_domains: self.allow.allow_email_domains.clone(),
            groups: self.allow.allow_groups.clone(),
            service_tokens: self.allow.allow_service_tokens.clone(),
            addresses: Vec::new(),
        };
        let mut nodes = Vec::new();
        for name in self.node.iter().unique() {
            let hosts = self.node_hosts(remote_site, name, &allow)?;
            nodes.push(NodeWish {
                name: name.clone(),
                hosts,
            });
        }
        let tokens = match (self.rotate, self.disconnect) {
            (false, _) => Tokens::Keep,
            (true, false) => Tokens::Rotate,
            (true, true) => Tokens::RotateAndDisconnect,
        };
        Ok(Wishes {
            hostnames: self.hostname.iter().unique().cloned().collect(),
            nodes,
            allow,
            tokens,
        })
    }

    fn node_hosts(
        &self,
        remote_site: &Site,
        node: &str,
        allow: &Allow,
    ) -> anyhow::Result<Option<NodeHosts>> {
        let admits_anyone = *allow != Allow::default();
        if self.rotate && self.domain.is_none() && !admits_anyone {
            return Ok(None);
        }
        let domain = self.domain.as_ref();
        let domain = domain.context("a node needs hostnames; add --domain example.com")?;
        ensure!(
            admits_anyone,
            "no one could use the nodes' hostnames; add --allow-emails, or another --allow flag"
        );
        Ok(Some(NodeHosts {
            ssh: remote_site.rescue_host(node, "ssh", domain)?,
            api: remote_site.rescue_host(node, "api", domain)?,
        }))
    }

    fn account(&self, reach: &Reach, hostnames: &[String]) -> anyhow::Result<String> {
        match self.cloudflare.account_id() {
            Some(account) => Ok(account),
            None => Ok(reach.account_for(hostnames)?),
        }
    }
}

async fn undo(arguments: &Arguments, remote_site: &Site) -> anyhow::Result<()> {
    let mut out = io::stdout();
    let planned = remove(arguments, remote_site, Mode::DryRun).await?;
    for change in &planned {
        writeln!(out, "{change}")?;
    }
    if planned.is_empty() {
        writeln!(
            out,
            "Site {} has nothing at Cloudflare to remove.",
            remote_site.name
        )?;
        return Ok(());
    }
    if !arguments.yes && !output::user_confirms("Remove them?")? {
        bail!("nothing was removed; add --yes to go ahead");
    }
    remove(arguments, remote_site, Mode::Apply).await?;
    writeln!(out, "Removed.")?;
    Ok(())
}

async fn remove(
    arguments: &Arguments,
    remote_site: &Site,
    mode: Mode,
) -> anyhow::Result<Vec<Change>> {
    let client = arguments.cloudflare.client_with_token(mode)?;
    let reach = reach(&client).await.map_err(explain)?;
    let account = arguments.account(&reach, arguments.domain.as_slice())?;
    let mut changes = Vec::new();
    let mut remover = Remover {
        client: &client,
        reach: &reach,
        site: remote_site,
        changes: &mut changes,
    };
    let outcome = remover.remove(&account, &arguments.node).await;
    outcome.map_err(explain)?;
    Ok(changes)
}

/// The fault of an outage would promise another try, which only the controller makes.
fn explain(error: Error) -> anyhow::Error {
    if error.is_transient() {
        anyhow!("{error}; run this command again")
    } else {
        error.fault().into()
    }
}

fn print_all(files: &[File]) -> anyhow::Result<()> {
    for File { path, text } in files {
        write!(io::stdout(), "# ==> {} <==\n{text}\n", path.display())?;
    }
    Ok(())
}

fn write_all(folder: &Path, files: &[File]) -> anyhow::Result<()> {
    for File { path, text } in files {
        let path = folder.join(path);
        write_privately(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("wrote {}", path.display());
    }
    Ok(())
}

/// The file is closed to others before a token goes into it.
fn write_privately(path: &Path, text: &str) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
    }
    let mut file = fs::File::create(path)?;
    file.set_permissions(Permissions::from_mode(0o600))?;
    file.write_all(text.as_bytes())
}
