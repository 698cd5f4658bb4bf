//! Reads and checks the certificates in Secrets, ConfigMaps and ClusterTrustBundles.
//!
//! Only the objects that something names are read. A translation asks for one by its [`Reference`].
//! The controller then watches it, and puts what [`Reference::read`] makes of it into the next
//! snapshot, as a [`Reading`].

use crate::model::chain::Certificates;
use crate::model::{Key, Secret, text};
use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::sign::CertifiedKey;
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use x509_parser::asn1_rs::{Oid, oid};
use x509_parser::certificate::X509CertificateParser;
use x509_parser::nom::Parser;
use x509_parser::oid_registry::OID_X509_EXT_SUBJECT_ALT_NAME;

/// The "TLS feature" extension of RFC 7633, by which a certificate demands OCSP stapling.
const OID_MUST_STAPLE: Oid<'static> = oid!(1.3.6.1.5.5.7.1.24);

/// An object that holds certificates, and what is wanted from it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reference {
    /// A Secret's chain and key.
    Identity(Key),
    SecretRoots(Key),
    ConfigMapRoots(Key),
    TrustBundle(Key),
    /// All that a Secret holds, for a policy.
    SecretEntries(Key),
    ConfigMapEntries(Key),
}

/// The entries of a Secret or a ConfigMap, as text.
pub type Entries = BTreeMap<String, Secret>;

/// What is known of a reference. With no field set, its object has not been read yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// The content to use, which may be older than the object.
    pub good: Option<Arc<Certificates>>,
    pub entries: Option<Arc<Entries>>,
    /// What is wrong with the object as it stands.
    pub fault: Option<String>,
}

pub type Readings = BTreeMap<Reference, Reading>;

/// Why an object's content cannot be used.
#[derive(Debug, PartialEq, thiserror::Error)]
enum InvalidContent {
    #[error("it has no {0}; add one, in PEM")]
    MissingEntry(&'static str),
    #[error("{0} must hold X.509 certificates in PEM")]
    NotCertificates(&'static str),
    #[error(
        "tls.key must be an unencrypted key in PEM: RSA of 2048 to 4096 bits, or ECDSA P-256 or P-384"
    )]
    UnusableKey,
    #[error("the first certificate in tls.crt names no one; give it a subject alternative name")]
    NoName,
    #[error(
        "the first certificate in tls.crt needs OCSP stapling, which is not done; \
         issue it without must-staple"
    )]
    MustStaple,
    #[error("tls.key is not the key of the first certificate in tls.crt")]
    WrongKey,
    #[error("the first certificate in tls.crt must be X.509 version 3")]
    OldVersion,
}

impl Reading {
    pub fn failed(fault: String) -> Self {
        Self {
            fault: Some(fault),
            ..Self::default()
        }
    }

    pub fn has_content(&self) -> bool {
        self.good.is_some() || self.entries.is_some()
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}", self.kind(), self.key())
    }
}

impl Reference {
    pub fn key(&self) -> &Key {
        match self {
            Self::Identity(key)
            | Self::SecretRoots(key)
            | Self::ConfigMapRoots(key)
            | Self::TrustBundle(key)
            | Self::SecretEntries(key)
            | Self::ConfigMapEntries(key) => key,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Identity(_) | Self::SecretRoots(_) | Self::SecretEntries(_) => "Secret",
            Self::ConfigMapRoots(_) | Self::ConfigMapEntries(_) => "ConfigMap",
            Self::TrustBundle(_) => "ClusterTrustBundle",
        }
    }

    /// Reads the object, which is `None` if it does not exist.
    ///
    /// A Secret that turns invalid keeps its last good content, from `before`. One that is deleted
    /// does not, and nor do the other kinds, which the Gateway API requires to fail.
    pub fn read(&self, object: Option<&Value>, before: Option<&Reading>) -> Reading {
        let Some(object) = object else {
            return Reading::failed(format!(
                "{self} does not exist; make it, or correct the name"
            ));
        };
        if matches!(self, Self::SecretEntries(_) | Self::ConfigMapEntries(_)) {
            return Reading {
                entries: Some(Arc::new(self.entries(object))),
                ..Reading::default()
            };
        }
        let problem = match self.parse(object) {
            Ok(certificates) => {
                return Reading {
                    good: Some(Arc::new(certificates)),
                    ..Reading::default()
                };
            }
            Err(problem) => problem,
        };
        let is_secret = matches!(self, Self::Identity(_) | Self::SecretRoots(_));
        match before.and_then(|before| before.good.clone()) {
            Some(last_good) if is_secret => Reading {
                good: Some(last_good),
                entries: None,
                fault: Some(format!(
                    "{self}: {problem}; its last good content is still used"
                )),
            },
            _ => Reading::failed(format!("{self}: {problem}")),
        }
    }

    fn parse(&self, object: &Value) -> Result<Certificates, InvalidContent> {
        if !matches!(self, Self::Identity(_)) {
            let roots = self.certificates(object, "ca.crt")?;
            return Ok(Certificates {
                pem: encode_certificates(&roots),
                key: None,
            });
        }
        let chain = self.certificates(object, "tls.crt")?;
        let key = PrivateKeyDer::from_pem_slice(self.entry(object, "tls.key")?.as_bytes())
            .map_err(|_| InvalidContent::UnusableKey)?;
        let pem = encode_certificates(&chain);
        check_identity(chain, &key)?;
        Ok(Certificates {
            pem,
            key: Some(encode_key(&key).into()),
        })
    }

    /// Reads an entry that must hold at least one certificate, and no invalid one.
    fn certificates(
        &self,
        object: &Value,
        name: &'static str,
    ) -> Result<Vec<CertificateDer<'static>>, InvalidContent> {
        let text = self.entry(object, name)?;
        let mut certificates = Vec::new();
        for section in CertificateDer::pem_slice_iter(text.as_bytes()) {
            match section {
                Ok(der) if is_certificate(&der) => certificates.push(der),
                _ => return Err(InvalidContent::NotCertificates(name)),
            }
        }
        if certificates.is_empty() {
            return Err(InvalidContent::NotCertificates(name));
        }
        Ok(certificates)
    }

    /// A chain is often several files joined together, each of which may bring a byte order mark.
    fn entry(&self, object: &Value, name: &'static str) -> Result<String, InvalidContent> {
        let bytes = self.find(object, name);
        let bytes = bytes.ok_or(InvalidContent::MissingEntry(name))?;
        Ok(text::decode(&bytes).replace('\u{feff}', ""))
    }

    fn entries(&self, object: &Value) -> Entries {
        let fields = ["data", "stringData", "binaryData"].map(|field| object[field].as_object());
        let mut entries = Entries::new();
        for (name, _) in fields.into_iter().flatten().flatten() {
            if let Some(bytes) = self.find(object, name) {
                entries.insert(name.clone(), text::decode(&bytes).into_owned().into());
            }
        }
        entries
    }

    /// Finds an entry wherever this kind of object keeps it.
    fn find(&self, object: &Value, name: &str) -> Option<Vec<u8>> {
        match self {
            Self::Identity(_) | Self::SecretRoots(_) | Self::SecretEntries(_) => {
                plain(&object["stringData"][name]).or_else(|| decoded(&object["data"][name]))
            }
            Self::ConfigMapRoots(_) | Self::ConfigMapEntries(_) => {
                plain(&object["data"][name]).or_else(|| decoded(&object["binaryData"][name]))
            }
            Self::TrustBundle(_) => plain(&object["spec"]["trustBundle"]),
        }
    }
}

fn plain(text: &Value) -> Option<Vec<u8>> {
    Some(text.as_str()?.as_bytes().to_vec())
}

fn decoded(base64: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(base64.as_str()?).ok()
}

fn is_certificate(der: &CertificateDer) -> bool {
    rustls::RootCertStore::empty().add(der.clone()).is_ok()
}

/// Checks that Envoy can serve this chain with this key.
fn check_identity(
    chain: Vec<CertificateDer<'static>>,
    key: &PrivateKeyDer,
) -> Result<(), InvalidContent> {
    let signer = crate::tls::provider()
        .key_provider
        .load_private_key(key.clone_key())
        .map_err(|_| InvalidContent::UnusableKey)?;
    if signer.algorithm() == rustls::SignatureAlgorithm::ED25519 {
        return Err(InvalidContent::UnusableKey);
    }
    if let Some(leaf) = chain.first() {
        check_leaf(leaf)?;
    }
    match CertifiedKey::new(chain, signer).keys_match() {
        Ok(()) => Ok(()),
        Err(rustls::Error::InconsistentKeys(_)) => Err(InvalidContent::WrongKey),
        Err(_) => Err(InvalidContent::OldVersion),
    }
}

/// Checks for what Envoy refuses in a chain's first certificate and rustls does not look at.
fn check_leaf(der: &[u8]) -> Result<(), InvalidContent> {
    let mut parser = X509CertificateParser::new().with_deep_parse_extensions(false);
    let Ok((_, leaf)) = parser.parse(der) else {
        // rustls has accepted the certificate. Where the two parsers disagree, Envoy is the judge.
        return Ok(());
    };
    let has_extension = |oid: &Oid| {
        leaf.iter_extensions()
            .any(|extension| extension.oid == *oid)
    };
    let has_common_name = leaf.subject().iter_common_name().next().is_some();
    if !has_common_name && !has_extension(&OID_X509_EXT_SUBJECT_ALT_NAME) {
        return Err(InvalidContent::NoName);
    }
    if has_extension(&OID_MUST_STAPLE) {
        return Err(InvalidContent::MustStaple);
    }
    Ok(())
}

fn encode_certificates(certificates: &[CertificateDer]) -> String {
    let sections = certificates.iter().map(|der| encode("CERTIFICATE", der));
    sections.collect()
}

fn encode_key(key: &PrivateKeyDer) -> String {
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    encode(label, key.secret_der())
}

/// PEM is written afresh, so that Envoy reads exactly what was checked.
fn encode(label: &str, der: &[u8]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), config)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rcgen::{CertificateParams, CustomExtension, DistinguishedName, KeyPair};
    use serde_json::json;

    fn key() -> Key {
        Key::new("shop", "tls")
    }

    /// Parameters with a common name and no alternative name.
    fn with_common_name() -> CertificateParams {
        CertificateParams::default()
    }

    fn without_common_name(alternative_names: &[&str]) -> CertificateParams {
        let names: Vec<String> = alternative_names.iter().map(ToString::to_string).collect();
        let mut params = CertificateParams::new(names).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params
    }

    fn secret_signed_by(params: &CertificateParams, key: &KeyPair) -> Value {
        let certificate = params.self_signed(key).unwrap();
        json!({"stringData": {"tls.crt": certificate.pem(), "tls.key": key.serialize_pem()}})
    }

    fn secret(params: &CertificateParams) -> Value {
        secret_signed_by(params, &KeyPair::generate().unwrap())
    }

    fn secret_with(entry: &str, content: Value) -> Value {
        let mut secret = secret(&with_common_name());
        secret["stringData"][entry] = content;
        secret
    }

    #[test]
    fn an_identity_with_either_kind_of_name_is_passed_on_unchanged() {
        for params in [with_common_name(), without_common_name(&["a.test"])] {
            let secret = secret(&params);
            let read = Reference::Identity(key()).parse(&secret).unwrap();
            assert_eq!(secret["stringData"]["tls.crt"], read.pem);
            assert_eq!(secret["stringData"]["tls.key"], read.key.unwrap().expose());
        }
    }

    #[test]
    fn pem_is_read_as_people_save_it() {
        let clean = secret(&with_common_name());
        let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        let ways: [&dyn Fn(&str) -> _; 3] = [
            &|pem| format!("\u{feff}{pem}").into_bytes(),
            &|pem| {
                format!("Bag Attributes\n{pem}\n")
                    .replace('\n', "\r\n")
                    .into()
            },
            &|pem| utf16(&format!("\u{feff}{pem}")),
        ];
        for save in ways {
            let saved = |name: &str| {
                let pem = clean["stringData"][name].as_str().unwrap();
                BASE64_STANDARD.encode(save(pem))
            };
            let secret =
                json!({"data": {"tls.crt": saved("tls.crt"), "tls.key": saved("tls.key")}});
            let reference = Reference::Identity(key());
            assert_eq!(reference.parse(&secret), reference.parse(&clean));
        }

        let pem = clean["stringData"]["tls.crt"].as_str().unwrap();
        let joined = json!({"data": {"ca.crt": format!("\u{feff}{pem}").repeat(2)}});
        let roots = Reference::ConfigMapRoots(key()).parse(&joined).unwrap();
        assert_eq!(roots.pem, pem.repeat(2));
    }

    #[test]
    fn an_identity_that_envoy_would_refuse_is_refused_first() {
        let mut must_staple = with_common_name();
        must_staple.custom_extensions = vec![CustomExtension::from_oid_content(
            &[1, 3, 6, 1, 5, 5, 7, 1, 24],
            vec![0x30, 3, 2, 1, 5],
        )];
        let ed25519 = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
        let other_key = KeyPair::generate().unwrap().serialize_pem();
        let not_a_certificate = encode("CERTIFICATE", b"text");

        let cases = [
            (json!({}), InvalidContent::MissingEntry("tls.crt")),
            (
                secret_with("tls.key", Value::Null),
                InvalidContent::MissingEntry("tls.key"),
            ),
            (
                secret_with("tls.crt", json!("text")),
                InvalidContent::NotCertificates("tls.crt"),
            ),
            (
                secret_with("tls.crt", json!(not_a_certificate)),
                InvalidContent::NotCertificates("tls.crt"),
            ),
            (
                secret_with("tls.key", json!("text")),
                InvalidContent::UnusableKey,
            ),
            (
                secret_signed_by(&with_common_name(), &ed25519),
                InvalidContent::UnusableKey,
            ),
            (
                secret_with("tls.key", json!(other_key)),
                InvalidContent::WrongKey,
            ),
            (secret(&without_common_name(&[])), InvalidContent::NoName),
            (secret(&must_staple), InvalidContent::MustStaple),
        ];
        for (secret, expected) in cases {
            assert_eq!(Reference::Identity(key()).parse(&secret), Err(expected));
        }
    }

    #[test]
    fn roots_are_found_wherever_their_kind_keeps_them() {
        let secret = secret(&with_common_name());
        let pem = secret["stringData"]["tls.crt"].as_str().unwrap();
        let plain = json!({"ca.crt": pem});
        let base64 = json!({"ca.crt": BASE64_STANDARD.encode(pem)});
        let cases = [
            (Reference::SecretRoots(key()), json!({"data": base64})),
            (Reference::SecretRoots(key()), json!({"stringData": plain})),
            (Reference::ConfigMapRoots(key()), json!({"data": plain})),
            (
                Reference::ConfigMapRoots(key()),
                json!({"binaryData": base64}),
            ),
            (
                Reference::TrustBundle(key()),
                json!({"spec": {"trustBundle": pem}}),
            ),
        ];
        for (reference, object) in cases {
            assert_eq!(reference.parse(&object).unwrap().pem, pem, "{object}");
        }
    }

    #[test]
    fn only_a_secret_that_still_exists_keeps_its_last_good_content() {
        let before = Reading {
            good: Some(Arc::default()),
            ..Reading::default()
        };
        let keeps_content = |reference: Reference, object: Option<&Value>| {
            let reading = reference.read(object, Some(&before));
            assert!(reading.fault.is_some(), "{reference}");
            reading.good.is_some()
        };
        let invalid = json!({});
        assert!(keeps_content(Reference::Identity(key()), Some(&invalid)));
        assert!(keeps_content(Reference::SecretRoots(key()), Some(&invalid)));
        assert!(!keeps_content(Reference::Identity(key()), None));
        assert!(!keeps_content(
            Reference::ConfigMapRoots(key()),
            Some(&invalid)
        ));
        assert!(!keeps_content(
            Reference::TrustBundle(key()),
            Some(&invalid)
        ));
    }
}
