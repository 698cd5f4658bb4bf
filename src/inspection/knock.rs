//! Dials one endpoint as Envoy would, and tells what is wrong with it.

use crate::gate::Client;
use crate::model::fault::Trouble;
use crate::model::upstream::{Tls, Transport};
use http::StatusCode;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::time::timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

pub async fn trouble_at(
    client: &Client,
    address: SocketAddr,
    transport: &Transport,
) -> Option<Trouble> {
    match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
        Ok(Ok(_)) if transport.raw => return None,
        Ok(Ok(_)) => {}
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => {
            return Some(Trouble::Refuses);
        }
        Ok(Err(error)) => return Some(Trouble::Unreachable(error.kind().to_string())),
        Err(_) => return Some(Trouble::Unreachable("no answer in 2 s".into())),
    }

    // Servers that speak TLS either hang up on plain HTTP, or answer it with 400.
    let suspicion = match timeout(ANSWER_TIMEOUT, client.knock(address, transport)).await {
        Ok(Ok(StatusCode::BAD_REQUEST)) if transport.tls.is_none() => None,
        Ok(Ok(_)) => return None,
        Ok(Err(error)) => Some(Trouble::Garbles(error.root_cause().to_string())),
        Err(_) => return Some(Trouble::Hangs),
    };
    let (tls, mistake) = match transport.tls {
        None => (Some(Tls::default()), Trouble::SpeaksTls),
        Some(_) => (None, Trouble::SpeaksPlainHttp),
    };
    let other_way = Transport {
        tls,
        ..Transport::default()
    };
    match timeout(CONNECT_TIMEOUT, client.knock(address, &other_way)).await {
        Ok(Ok(status)) if other_way.tls.is_some() || status != StatusCode::BAD_REQUEST => {
            Some(mistake)
        }
        _ => suspicion,
    }
}
