//! The API token and what it can see, and the tunnel token. A replaced file is taken up with no
//! restart.

use crate::backoff::Backoff;
use crate::channel;
use crate::cloudflare::account::{Reach, reach};
use crate::cloudflare::{Client, Error};
use crate::model::fault::{ControllerFault, TokenFault};
use crate::model::{Fault, Secret, TunnelToken};
use crate::telemetry::logs::OnChange;
use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

const TOKEN_POLL: Duration = Duration::from_secs(1);
/// The least time between two readings of the zones that were asked for out of turn.
const REFRESH_GAP: Duration = Duration::from_secs(5);

pub enum TokenSource {
    Fixed(Option<Secret>),
    File(PathBuf),
}

/// What the tokens let edgepod reach.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Grant {
    /// Counts tokens, so that whatever the last one was refused is tried again.
    pub epoch: u64,
    pub reach: Result<Arc<Reach>, Fault>,
    /// The default tunnel's token, if the user gives one.
    pub tunnel: Option<Result<TunnelToken, Fault>>,
}

impl Grant {
    pub fn lacks_api_token(&self) -> bool {
        let fault = self.reach.as_ref().err();
        fault.is_some_and(|fault| fault.reason() == "NoApiToken")
    }
}

/// Keeps the client's token, and the [`Grant`], up to date.
pub struct TokenWatcher {
    pub client: Client,
    source: TokenSource,
    tunnel_source: TokenSource,
    grant: watch::Sender<Grant>,
    is_refresh_asked: Cell<bool>,
}

impl TokenSource {
    /// Reads an API token.
    pub fn read(&self) -> Result<Secret, Fault> {
        let token = self.read_any()?;
        match TunnelToken::parse(&token) {
            Ok(_) => Err(TokenFault::TunnelTokenAsApiToken.into()),
            Err(_) => Ok(token),
        }
    }

    /// Returns `None` if there is none, which is no fault where an API token is given.
    pub fn read_tunnel_token(&self) -> Option<Result<TunnelToken, Fault>> {
        let unreadable = |path, why| TokenFault::UnreadableTunnelToken { path, why }.into();
        let token = self.content(unreadable).transpose()?;
        Some(token.and_then(|token| Ok(TunnelToken::parse(&token)?)))
    }

    fn read_any(&self) -> Result<Secret, Fault> {
        let unreadable = |path, why| TokenFault::UnreadableApiToken { path, why }.into();
        self.content(unreadable)?.ok_or_else(|| match self {
            Self::Fixed(_) => ControllerFault::NoApiToken.into(),
            Self::File(path) => ControllerFault::NoApiTokenFile { path: path.clone() }.into(),
        })
    }

    /// Returns `None` for a file that is missing or empty.
    fn content(&self, unreadable: fn(PathBuf, String) -> Fault) -> Result<Option<Secret>, Fault> {
        match self {
            Self::Fixed(token) => Ok(token.clone()),
            Self::File(path) => match std::fs::read(path) {
                Ok(bytes) => Ok(Secret::from_file(&bytes)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                Err(error) => Err(unreadable(path.clone(), error.to_string())),
            },
        }
    }
}

impl TokenWatcher {
    pub fn new(client: Client, source: TokenSource, tunnel_source: TokenSource) -> Self {
        let grant = Grant {
            epoch: 0,
            reach: Err(ControllerFault::AwaitingCloudflare.into()),
            tunnel: tunnel_source.read_tunnel_token(),
        };
        Self {
            client,
            source,
            tunnel_source,
            grant: watch::Sender::new(grant),
            is_refresh_asked: Cell::new(false),
        }
    }

    pub fn grant(&self) -> Grant {
        self.grant.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Grant> {
        self.grant.subscribe()
    }

    /// Asks for the zones to be read again soon, because a hostname fits none of them.
    pub fn refresh(&self) {
        self.is_refresh_asked.set(true);
    }

    /// Never returns.
    pub async fn run(&self, resync: Duration) {
        tokio::join!(self.follow_api_tokens(resync), self.follow_tunnel_tokens());
    }

    async fn follow_tunnel_tokens(&self) {
        let mut log = OnChange::default();
        loop {
            let tunnel = self.tunnel_source.read_tunnel_token();
            if let Some(Err(fault)) = &tunnel {
                log.warn(fault);
            }
            channel::update(
                &self.grant,
                Grant {
                    tunnel,
                    ..self.grant()
                },
            );
            sleep(TOKEN_POLL).await;
        }
    }

    async fn follow_api_tokens(&self, resync: Duration) {
        let mut log = OnChange::default();
        for epoch in 1.. {
            self.follow_one_token(epoch, resync, &mut log).await;
        }
    }

    /// Returns when the token has been replaced.
    async fn follow_one_token(&self, epoch: u64, resync: Duration, log: &mut OnChange) {
        let token = self.source.read();
        self.client.set_token(token.clone().ok());
        let mut backoff = Backoff::for_calls();
        while self.source.read() == token {
            let outcome = match &token {
                Ok(_) => reach(&self.client).await,
                Err(fault) => Err(fault.clone().into()),
            };
            let mut wait = resync;
            if let Err(error) = &outcome {
                let is_needed = self.source.read_any().is_ok() || self.grant().tunnel.is_none();
                if is_needed {
                    log.warn(error.fault());
                }
                wait = backoff.next_wait();
            } else if log.clear() {
                tracing::info!("Cloudflare's API answers, and accepts the token");
            } else {
                // It takes two answers in a row to end the backoff.
                backoff.reset();
            }
            self.publish(epoch, outcome);
            self.pause(wait, &token).await;
        }
    }

    fn publish(&self, epoch: u64, outcome: Result<Reach, Error>) {
        let known = self.grant().reach;
        let reach = match outcome {
            Ok(reach) => Ok(Arc::new(reach)),
            // An outage does not unmake what is known.
            Err(error) if error.is_transient() && known.is_ok() => known,
            Err(error) => Err(error.fault()),
        };
        channel::update(
            &self.grant,
            Grant {
                epoch,
                reach,
                ..self.grant()
            },
        );
    }

    /// Waits, unless the token is replaced or a refresh is asked for.
    async fn pause(&self, wait: Duration, token: &Result<Secret, Fault>) {
        let started = Instant::now();
        while started.elapsed() < wait && self.source.read() == *token {
            if started.elapsed() > REFRESH_GAP && self.is_refresh_asked.take() {
                return;
            }
            sleep(TOKEN_POLL.min(wait)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_read_as_people_save_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("token");
        let source = TokenSource::File(path.clone());
        assert_eq!(source.read().unwrap_err().reason(), "NoApiToken");

        let powershell = "\u{feff}abc\r\n".encode_utf16().flat_map(u16::to_le_bytes);
        for content in [powershell.collect(), b"\xef\xbb\xbf'abc'\n".to_vec()] {
            std::fs::write(&path, content).unwrap();
            assert_eq!(source.read().unwrap().expose(), "abc");
        }

        let unreadable = TokenSource::File(folder.path().into()).read().unwrap_err();
        assert!(
            unreadable.to_string().contains("Is a directory"),
            "{unreadable}"
        );
    }
}
