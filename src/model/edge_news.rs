//! What a connector has learnt of Cloudflare's edge. With only a tunnel token, nothing else says whether
//! the token is good, or whose rules are in force.

use super::Fault;
use super::fault::{ConnectorFault, TokenFault};
use super::rule_list::RuleList;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct EdgeNews {
    /// Why the newest token does not connect, if the edge has said.
    pub refusal: Option<Refusal>,
    /// `None` until a connector knows.
    pub rules: Option<RulesInForce>,
    pub no_udp: Option<NoUdp>,
}

/// Why a connector is on HTTP/2, which carries no UDP.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum NoUdp {
    Blocked,
    Chosen,
}

impl NoUdp {
    pub fn fault(self) -> Fault {
        match self {
            Self::Blocked => ConnectorFault::QuicBlocked.into(),
            Self::Chosen => ConnectorFault::Http2Chosen.into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum Refusal {
    NoSuchTunnel,
    WrongSecret,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum RulesInForce {
    /// The tunnel is managed locally, so cloudflared keeps the rules that edgepod gave it.
    Ours,
    /// Cloudflare has sent these.
    Remote(RuleList),
}

impl Refusal {
    /// Reads the error that cloudflared logs when it may not register.
    pub fn in_error(error: &str) -> Option<Self> {
        let cause = error.strip_prefix("Unauthorized: ")?;
        if cause.contains("secret") {
            Some(Self::WrongSecret)
        } else {
            Some(Self::NoSuchTunnel)
        }
    }

    pub fn fault(self, tunnel_id: &str) -> Fault {
        let id = tunnel_id.into();
        match self {
            Self::NoSuchTunnel => TokenFault::TunnelDeleted { id }.into(),
            Self::WrongSecret => TokenFault::TunnelTokenRotated { id }.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_read_from_the_edges_words() {
        let cases = [
            (
                "Unauthorized: Invalid tunnel secret",
                Some(Refusal::WrongSecret),
            ),
            (
                "Unauthorized: Tunnel not found",
                Some(Refusal::NoSuchTunnel),
            ),
            (
                "Unauthorized: Failed to get tunnel",
                Some(Refusal::NoSuchTunnel),
            ),
            ("Too many connections", None),
        ];
        for (error, expected) in cases {
            assert_eq!(Refusal::in_error(error), expected, "{error}");
        }
    }
}
