//! One connection from a cloudflared, by either protocol, on which the edge opens streams.

use super::{http2, quic};
use crate::http::Body;
use http::{Request, Response};
use serde_json::Value;

#[derive(Clone)]
pub enum Carrier {
    Quic(quic::Carrier),
    Http2(http2::Carrier),
}

/// What a stream carries. The numbers are those on the wire.
#[derive(Clone, Copy, PartialEq)]
pub enum Cargo {
    Http = 0,
    /// The messages travel as the bodies of the request and the response.
    WebSocket = 1,
    /// A WARP client's bytes, for the address that is the request's authority.
    Tcp = 2,
}

impl Carrier {
    /// The response has the origin's own headers.
    pub async fn send(
        &self,
        cargo: Cargo,
        request: Request<Body>,
    ) -> anyhow::Result<Response<Body>> {
        match self {
            Self::Quic(carrier) => carrier.send(cargo, request).await,
            Self::Http2(carrier) => carrier.send(cargo, request).await,
        }
    }

    /// Returns the version that cloudflared has applied.
    pub async fn send_rules(&self, version: i64, config: &Value) -> anyhow::Result<i64> {
        match self {
            Self::Quic(carrier) => carrier.send_rules(version, config).await,
            Self::Http2(carrier) => carrier.send_rules(version, config).await,
        }
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Self::Quic(carrier) => carrier.is_closed(),
            Self::Http2(carrier) => carrier.is_closed(),
        }
    }

    pub fn is_quic(&self) -> bool {
        matches!(self, Self::Quic(_))
    }
}
