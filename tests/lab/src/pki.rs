//! Throwaway certificates.

#![allow(deprecated, reason = "ring is the one provider in the tree")]

use jiff::Timestamp;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ClientConnection, RootCertStore, StreamOwned, server::WebPkiClientVerifier};
use serde_json::{Value, json};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;
use tokio_rustls::TlsAcceptor;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, in PEM.
pub struct Identity {
    pub certificate: String,
    pub key: String,
    /// If this is set, a server admits only clients whose certificate this authority has signed.
    pub clients: Option<String>,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        Self(
            CertifiedIssuer::self_signed(authority_params(name), KeyPair::generate().unwrap())
                .unwrap(),
        )
    }

    /// An authority whose own certificate this one has signed.
    pub fn intermediate(&self, name: &str) -> Self {
        Self(
            CertifiedIssuer::signed_by(
                authority_params(name),
                KeyPair::generate().unwrap(),
                &self.0,
            )
            .unwrap(),
        )
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A name with `://` in it is a URI. Any other is a DNS name or an IP address.
    pub fn issue(&self, names: &[&str]) -> Identity {
        self.issue_for(names, Timestamp::UNIX_EPOCH..Timestamp::MAX)
    }

    /// The certificate is valid only in that time.
    pub fn issue_for(&self, names: &[&str], validity: Range<Timestamp>) -> Identity {
        let (uris, hosts): (Vec<String>, Vec<String>) = names
            .iter()
            .map(ToString::to_string)
            .partition(|name| name.contains("://"));
        let mut params = CertificateParams::new(hosts).unwrap();
        params.not_before = SystemTime::from(validity.start).into();
        params.not_after = SystemTime::from(validity.end).into();
        for uri in uris {
            params
                .subject_alt_names
                .push(SanType::URI(uri.try_into().unwrap()));
        }
        let key = KeyPair::generate().unwrap();
        Identity {
            certificate: params.signed_by(&key, &self.0).unwrap().pem(),
            key: key.serialize_pem(),
            clients: None,
        }
    }

    /// Connects as a client that trusts this authority. The handshake happens at the first read or
    /// write.
    pub fn connect(
        &self,
        address: SocketAddr,
        name: &str,
    ) -> StreamOwned<ClientConnection, TcpStream> {
        self.connect_as(None, address, name)
    }

    /// The same, showing the client's certificate if the server asks for one.
    pub fn connect_as(
        &self,
        client: Option<&Identity>,
        address: SocketAddr,
        name: &str,
    ) -> StreamOwned<ClientConnection, TcpStream> {
        let builder = rustls::ClientConfig::builder().with_root_certificates(roots(&self.pem()));
        let config = match client {
            Some(client) => builder
                .with_client_auth_cert(client.chain(), client.private_key())
                .unwrap(),
            None => builder.with_no_client_auth(),
        };
        let connection =
            ClientConnection::new(config.into(), name.to_owned().try_into().unwrap()).unwrap();
        StreamOwned::new(connection, crate::http::dial(address))
    }
}

fn authority_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn roots(pem: &str) -> Arc<RootCertStore> {
    let certificate = CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let mut store = RootCertStore::empty();
    store.add(certificate).unwrap();
    store.into()
}

impl Identity {
    fn chain(&self) -> Vec<CertificateDer<'static>> {
        CertificateDer::pem_slice_iter(self.certificate.as_bytes())
            .map(Result::unwrap)
            .collect()
    }

    fn private_key(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap()
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        Arc::new(self.server_config()).into()
    }

    pub fn server_config(&self) -> rustls::ServerConfig {
        let verifier = match &self.clients {
            Some(authority) => WebPkiClientVerifier::builder(roots(authority))
                .build()
                .unwrap(),
            None => WebPkiClientVerifier::no_client_auth(),
        };
        rustls::ServerConfig::builder()
            .with_client_cert_verifier(verifier)
            .with_single_cert(self.chain(), self.private_key())
            .unwrap()
    }

    /// The identity as a Secret at `namespace/name`.
    pub fn secret(&self, place: &str) -> Value {
        let (namespace, name) = place.split_once('/').unwrap();
        json!({
            "kind": "Secret",
            "metadata": {"namespace": namespace, "name": name},
            "stringData": {"tls.crt": self.certificate, "tls.key": self.key},
        })
    }
}
