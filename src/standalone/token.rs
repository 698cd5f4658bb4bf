//! The tunnel token. A file that is lost or spoilt leaves the last good one in use.

use crate::controller::token::TokenSource;
use crate::model::fault::TokenFault;
use crate::model::{Fault, TunnelToken};
use crate::telemetry::logs::OnChange;
use std::os::unix::fs::PermissionsExt;

pub struct Token {
    source: TokenSource,
    pub last_good: Option<TunnelToken>,
    fault: Option<Fault>,
    log: OnChange,
}

impl Token {
    pub fn new(source: TokenSource) -> Self {
        Self {
            source,
            last_good: None,
            fault: None,
            log: OnChange::default(),
        }
    }

    /// Returns whether there is a new one.
    pub fn reread(&mut self) -> bool {
        let missing = || Err(TokenFault::NoTunnelToken.into());
        let token = match self.source.read_tunnel_token().unwrap_or_else(missing) {
            Ok(token) => token,
            Err(fault) => {
                match self.last_good {
                    Some(_) => self
                        .log
                        .warn(format!("{fault}. The last one serves until a restart")),
                    None => self.log.warn(&fault),
                }
                self.fault = Some(fault);
                return false;
            }
        };
        self.log.clear();
        self.fault = None;
        if self.last_good.as_ref() == Some(&token) {
            return false;
        }
        self.warn_if_others_can_read();
        self.last_good = Some(token);
        true
    }

    pub fn hindrance(&self) -> Option<String> {
        self.fault.as_ref().map(Fault::message)
    }

    /// Refusing the token would lock out the one who could mend this.
    fn warn_if_others_can_read(&self) {
        if let TokenSource::File(path) = &self.source
            && let Ok(metadata) = path.metadata()
            && metadata.permissions().mode() & 0o044 != 0
        {
            let path = path.display();
            tracing::warn!("other users can read the tunnel token; run `chmod 600 {path}`");
        }
    }
}
