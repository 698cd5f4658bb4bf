//! The flags that say how to reach Cloudflare's API, and how much one pass may delete there.

use crate::cli::parse;
use crate::cloudflare::{Client, Https, dns::Limits};
use crate::controller::token::TokenSource;
use crate::model::Secret;
use anyhow::anyhow;
use clap::{Arg, Args};
use std::path::PathBuf;
use std::time::Duration;
use url::Url;

#[derive(Args)]
#[command(next_help_heading = "Cloudflare")]
pub struct Cloudflare {
    /// A file that holds the API token, read again when it changes. Without it, CLOUDFLARE_API_TOKEN is used
    #[arg(long, env = "EDGEPOD_API_TOKEN_FILE", value_name = "FILE")]
    api_token_file: Option<PathBuf>,
    /// The API's address. CLOUDFLARE_BASE_URL sets it too [default: Cloudflare's own]
    #[arg(long, env = "EDGEPOD_API_URL", value_name = "URL", value_parser = parse::api_url)]
    api_url: Option<Url>,
    /// The account for new tunnels, where the token sees several
    #[arg(long, env = "EDGEPOD_ACCOUNT_ID", value_name = "ID")]
    account_id: Option<String>,
    /// How often Cloudflare is read to find and repair drift
    #[arg(
        long,
        env = "EDGEPOD_RESYNC_INTERVAL",
        value_name = "TIME",
        default_value = "2m",
        value_parser = parse::time(1..=86_400)
    )]
    pub(super) resync_interval: Duration,
    /// A pass that would delete more records than this, and more than --max-deletions-percent, waits for approval
    #[arg(
        long,
        env = "EDGEPOD_MAX_DELETIONS",
        value_name = "COUNT",
        default_value_t = 10
    )]
    max_deletions: usize,
    /// That share of the records that this install owns
    #[arg(
        long,
        env = "EDGEPOD_MAX_DELETIONS_PERCENT",
        value_name = "PERCENT",
        default_value_t = 30,
        value_parser = clap::value_parser!(u8).range(..=100)
    )]
    max_deletions_percent: u8,
}

/// For a command that only reads. It still takes these flags, as `doctor` has since its release.
pub fn hide_those_of_resyncs(flag: Arg) -> Arg {
    match flag.get_id().as_str() {
        "resync_interval" | "max_deletions" | "max_deletions_percent" => flag.hide(true),
        _ => flag,
    }
}

/// Whether a client may change anything at Cloudflare.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    DryRun,
    Apply,
}

impl Cloudflare {
    pub fn token(&self) -> TokenSource {
        if let Some(file) = &self.api_token_file {
            return TokenSource::File(file.clone());
        }
        let text = std::env::var("CLOUDFLARE_API_TOKEN").ok();
        TokenSource::Fixed(text.as_deref().and_then(Secret::tidy))
    }

    /// A client that has no token yet.
    pub fn client(&self, mode: Mode) -> anyhow::Result<Client> {
        self.client_with_fallback(None, mode)
    }

    /// A client that has the token as it is at this moment, for a command that runs once.
    pub fn client_with_token(&self, mode: Mode) -> anyhow::Result<Client> {
        let client = self.client(mode)?;
        client.set_token(Some(self.token().read()?));
        Ok(client)
    }

    /// A client that uses the address `fallback`, unless a flag or a variable gives another.
    pub fn client_with_fallback(
        &self,
        fallback: Option<String>,
        mode: Mode,
    ) -> anyhow::Result<Client> {
        let url = self.api_url(fallback)?;
        let transport = Box::new(Https::new()?);
        Ok(Client::new(transport, url.as_ref(), mode == Mode::DryRun))
    }

    /// `None` means Cloudflare's own address.
    fn api_url(&self, fallback: Option<String>) -> anyhow::Result<Option<Url>> {
        if let Some(url) = &self.api_url {
            return Ok(Some(url.clone()));
        }
        let variable = std::env::var("CLOUDFLARE_BASE_URL").ok();
        let Some(text) = variable.filter(|text| !text.is_empty()).or(fallback) else {
            return Ok(None);
        };
        let url = parse::api_url(&text).map_err(|why| anyhow!("CLOUDFLARE_BASE_URL: {why}"))?;
        Ok(Some(url))
    }

    pub fn account_id(&self) -> Option<String> {
        self.account_id.clone().filter(|id| !id.is_empty())
    }

    pub(super) fn deletion_limits(&self) -> Limits {
        Limits {
            count: self.max_deletions,
            percent: self.max_deletions_percent.into(),
        }
    }
}
