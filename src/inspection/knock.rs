//! Dials one endpoint as Envoy would, and tells what is wrong with it.

use crate::gate::Client;
use crate::model::fault::Trouble;
use crate::model::hostname::Host;
use crate::model::upstream::{Tls, Transport};
use http::StatusCode;
use rustls::CertificateError;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::time::timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

/// `host` is the hostname that a visitor would ask for.
pub async fn trouble_at(
    client: &Client,
    address: SocketAddr,
    transport: &Transport,
    host: &Host,
) -> Option<Trouble> {
    let lenient = transport.with_any_certificate();
    let (in_answering, with_certificate) = tokio::join!(
        trouble_in_answering(client, address, &lenient),
        trouble_with_certificate(client, address, transport, host),
    );
    in_answering.or(with_certificate)
}

async fn trouble_in_answering(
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

/// rustls refuses some certificates that Envoy takes, so only flaws that both mind are told of.
async fn trouble_with_certificate(
    client: &Client,
    address: SocketAddr,
    transport: &Transport,
    host: &Host,
) -> Option<Trouble> {
    use CertificateError::{
        BadSignature, ExpiredContext, NotValidForName, NotValidForNameContext, UnknownIssuer,
    };

    let mut transport = transport.clone();
    let tls = transport.tls.as_mut().filter(|tls| tls.verify)?;
    let name = tls.server_name.get_or_insert(host.to_string()).clone();
    let outcome = timeout(ANSWER_TIMEOUT, client.knock(address, &transport)).await;
    let error = outcome.ok()?.err()?;
    match certificate_error(&error)? {
        UnknownIssuer | BadSignature => Some(Trouble::UnknownIssuer),
        NotValidForName | NotValidForNameContext { .. } => Some(Trouble::OtherName(name)),
        ExpiredContext { .. } => Some(Trouble::Expired),
        _ => None,
    }
}

fn certificate_error(error: &anyhow::Error) -> Option<&CertificateError> {
    let of_socket: &io::Error = error.root_cause().downcast_ref()?;
    match of_socket.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(error) => Some(error),
        _ => None,
    }
}
