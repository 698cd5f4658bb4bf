//! TLS towards clients and towards backends.
//!
//! A listener only names its certificates, because a changed listener drains its connections. A
//! cluster holds its own: when it changes, requests in flight finish, and no later one uses a
//! connection that was made under the old certificates.

use super::matcher;
use super::proto::{file, flag, from_ads, inline, number};
use crate::model::chain::{Certificates, Chain, ClientCheck};
use crate::model::upstream::{SubjectName, Tls, Transport};
use envoy_types::pb::envoy::config::core::v3::{self as core, transport_socket::ConfigType};
use envoy_types::pb::envoy::extensions::transport_sockets::tls::v3::{
    self as tls,
    certificate_validation_context::TrustChainVerification,
    common_tls_context::{CombinedCertificateValidationContext, ValidationContextType},
    subject_alt_name_matcher::SanType,
    tls_parameters::TlsProtocol,
};
use envoy_types::pb::envoy::r#type::matcher::v3::string_matcher::MatchPattern;
use envoy_types::pb::google::protobuf::Any;
use envoy_types::util::pack_any;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

/// Envoy takes no greater limit on a chain.
const MAX_DEPTH: u32 = 100;
const ALPN_HTTP2: &str = "h2";
const ALPN_HTTP1: &str = "http/1.1";
/// Envoy's own lists end at P-256 for key exchange, and at P-384 for signatures.
const CURVES: [&str; 5] = ["X25519", "P-256", "P-384", "P-521", "X25519MLKEM768"];
const SIGNATURES: [&str; 11] = [
    "ecdsa_secp256r1_sha256",
    "ecdsa_secp384r1_sha384",
    "ecdsa_secp521r1_sha512",
    "ed25519",
    "rsa_pss_rsae_sha256",
    "rsa_pss_rsae_sha384",
    "rsa_pss_rsae_sha512",
    "rsa_pkcs1_sha256",
    "rsa_pkcs1_sha384",
    "rsa_pkcs1_sha512",
    "rsa_pkcs1_sha1",
];
/// These are what cloudflared offers in TLS 1.2. Old devices have only the last four.
const BACKEND_CIPHERS: [&str; 10] = [
    "ECDHE-ECDSA-AES128-GCM-SHA256",
    "ECDHE-RSA-AES128-GCM-SHA256",
    "ECDHE-ECDSA-AES256-GCM-SHA384",
    "ECDHE-RSA-AES256-GCM-SHA384",
    "ECDHE-ECDSA-CHACHA20-POLY1305",
    "ECDHE-RSA-CHACHA20-POLY1305",
    "ECDHE-ECDSA-AES128-SHA",
    "ECDHE-RSA-AES128-SHA",
    "ECDHE-ECDSA-AES256-SHA",
    "ECDHE-RSA-AES256-SHA",
];

/// The certificates that the model's names stand for.
pub struct Store<'a> {
    pub certificates: &'a BTreeMap<String, Arc<Certificates>>,
    pub ca_bundle: &'a Path,
}

impl<'a> Store<'a> {
    pub fn get(&self, name: &str) -> Option<&'a Certificates> {
        self.certificates.get(name).map(Arc::as_ref)
    }

    /// What a listener gets when it asks for `name`: an identity if that has a key, or else roots.
    pub fn secret(&self, name: &str) -> tls::Secret {
        let content = match self.identity(name) {
            Some(identity) => tls::secret::Type::TlsCertificate(identity),
            None => tls::secret::Type::ValidationContext(tls::CertificateValidationContext {
                trusted_ca: self.pem(name),
                ..Default::default()
            }),
        };
        tls::Secret {
            name: name.into(),
            r#type: Some(content),
        }
    }

    /// How a cluster speaks TLS to its backend, if it does.
    pub fn client(&self, transport: &Transport) -> Option<core::TransportSocket> {
        let settings = transport.tls.as_ref()?;
        let mut common = tls::CommonTlsContext {
            // As a client, Envoy stops at TLS 1.2 unless it is told otherwise.
            tls_params: Some(tls::TlsParameters {
                tls_maximum_protocol_version: TlsProtocol::TlSv13.into(),
                cipher_suites: BACKEND_CIPHERS.map(String::from).into(),
                ..every_usual_key()
            }),
            ..Default::default()
        };
        if !transport.raw {
            let protocol = if transport.http2 {
                ALPN_HTTP2
            } else {
                ALPN_HTTP1
            };
            common.alpn_protocols = vec![protocol.into()];
        }
        if let Some(name) = &settings.identity {
            common.tls_certificates.extend(self.identity(name));
        }
        if settings.verify {
            common.validation_context_type = Some(self.backend_validation(settings));
        }
        Some(transport_socket(pack_any(tls::UpstreamTlsContext {
            common_tls_context: Some(common),
            sni: settings.server_name.clone().unwrap_or_default(),
            auto_sni_san_validation: settings.verify && settings.names.is_empty(),
            ..Default::default()
        })))
    }

    fn backend_validation(&self, settings: &Tls) -> ValidationContextType {
        let trusted_ca = match &settings.roots {
            Some(name) => self.pem(name),
            None => file(self.ca_bundle),
        };
        ValidationContextType::ValidationContext(tls::CertificateValidationContext {
            trusted_ca,
            match_typed_subject_alt_names: settings.names.iter().map(subject_name).collect(),
            ..Default::default()
        })
    }

    fn identity(&self, name: &str) -> Option<tls::TlsCertificate> {
        let certificates = self.get(name)?;
        let key = certificates.key.as_ref()?;
        Some(tls::TlsCertificate {
            certificate_chain: inline(&certificates.pem),
            private_key: inline(key.expose()),
            ..Default::default()
        })
    }

    fn pem(&self, name: &str) -> Option<core::DataSource> {
        match self.get(name) {
            Some(certificates) => inline(&certificates.pem),
            None => inline(""),
        }
    }
}

fn every_usual_key() -> tls::TlsParameters {
    tls::TlsParameters {
        ecdh_curves: CURVES.map(String::from).into(),
        signature_algorithms: SIGNATURES.map(String::from).into(),
        ..Default::default()
    }
}

fn subject_name(name: &SubjectName) -> tls::SubjectAltNameMatcher {
    let (san_type, text) = match name {
        SubjectName::Dns(text) => (SanType::Dns, text),
        SubjectName::Uri(text) => (SanType::Uri, text),
    };
    tls::SubjectAltNameMatcher {
        san_type: san_type.into(),
        matcher: Some(matcher::pattern(MatchPattern::Exact(text.clone()))),
        ..Default::default()
    }
}

/// How a listener ends TLS for this chain, if it does.
pub fn server(chain: &Chain) -> Option<core::TransportSocket> {
    let settings = chain.tls.as_ref()?;
    let clients = settings.clients.as_ref();
    let mut common = tls::CommonTlsContext {
        tls_params: Some(every_usual_key()),
        validation_context_type: clients.map(client_validation),
        ..Default::default()
    };
    for name in &settings.identities {
        let identity = named_secret(name);
        common.tls_certificate_sds_secret_configs.push(identity);
    }
    if chain.stream.is_none() {
        common.alpn_protocols = vec![ALPN_HTTP2.into(), ALPN_HTTP1.into()];
    }
    Some(transport_socket(pack_any(tls::DownstreamTlsContext {
        common_tls_context: Some(common),
        require_client_certificate: flag(clients.is_some_and(|check| check.required)),
        ..Default::default()
    })))
}

fn client_validation(check: &ClientCheck) -> ValidationContextType {
    let verification = if check.required {
        TrustChainVerification::VerifyTrustChain
    } else {
        TrustChainVerification::AcceptUntrusted
    };
    ValidationContextType::CombinedValidationContext(CombinedCertificateValidationContext {
        default_validation_context: Some(tls::CertificateValidationContext {
            trust_chain_verification: verification.into(),
            // Envoy counts the root too.
            max_verify_depth: check
                .max_intermediates
                .and_then(|count| number(count.saturating_add(1).min(MAX_DEPTH))),
            ..Default::default()
        }),
        validation_context_sds_secret_config: Some(named_secret(&check.roots)),
        ..Default::default()
    })
}

fn named_secret(name: &str) -> tls::SdsSecretConfig {
    tls::SdsSecretConfig {
        name: name.into(),
        sds_config: from_ads(),
    }
}

fn transport_socket(context: Any) -> core::TransportSocket {
    core::TransportSocket {
        name: "tls".into(),
        config_type: Some(ConfigType::TypedConfig(context)),
    }
}
