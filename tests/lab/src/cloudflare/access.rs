//! Access at the edge: who is let in, and the tokens that origins are given.

use super::{with_id, without_port};
use crate::http::{Body, header_text, respond};
use crate::{items, process::output, text};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use http::{HeaderMap, Response, header};
use ipnet::IpNet;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair, RsaPublicKeyComponents};
use rustls::pki_types::{PrivatePkcs8KeyDer, pem::PemObject};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::process::Command;

/// A name that only a lab's own resolver may answer.
pub const TEAM_DOMAIN: &str = "lab.cloudflareaccess.com";
pub const KEYS_PATH: &str = "/cdn-cgi/access/certs";
const TOKEN_SECONDS: i64 = 3600;

pub struct Access {
    /// An account that has no Zero Trust team has none.
    pub team_domain: String,
    /// The keys are given even to a client that sends no User-Agent.
    pub admits_nameless_clients: bool,
    pub applications: Vec<Value>,
    pub policies: Vec<Value>,
    pub service_tokens: Vec<Value>,
    /// The code of the country that every visitor is in.
    pub country: String,
    /// The last key signs. A key's id is its index.
    keys: Vec<RsaKeyPair>,
    /// The email address of whoever has each cookie.
    logins: BTreeMap<String, String>,
}

/// Who a request shows its sender to be, and where it comes from.
struct Visitor<'a> {
    /// This is empty unless the visitor has logged in.
    email: &'a str,
    service_token: Option<&'a Value>,
    address: IpAddr,
    country: &'a str,
}

impl Default for Access {
    fn default() -> Self {
        Self {
            team_domain: TEAM_DOMAIN.into(),
            admits_nameless_clients: false,
            applications: Vec::new(),
            policies: Vec::new(),
            service_tokens: Vec::new(),
            country: String::new(),
            keys: Vec::new(),
            logins: BTreeMap::new(),
        }
    }
}

impl Access {
    pub fn rotate_key(&mut self) {
        let mut openssl = Command::new("openssl");
        openssl
            .args(["genpkey", "-algorithm", "RSA"])
            .args(["-pkeyopt", "rsa_keygen_bits:2048"]);
        let der = PrivatePkcs8KeyDer::from_pem_slice(output(&mut openssl).as_bytes()).unwrap();
        let key = RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).unwrap();
        self.keys.push(key);
    }

    /// The first key is made only when it is needed, because that takes a while.
    fn ensure_key(&mut self) {
        if self.keys.is_empty() {
            self.rotate_key();
        }
    }

    pub fn published_keys(&mut self) -> Value {
        self.ensure_key();
        let mut keys = Vec::new();
        for (id, key) in self.keys.iter().enumerate() {
            let public = RsaPublicKeyComponents::<Vec<u8>>::from(key.public());
            keys.push(json!({
                "kid": id.to_string(),
                "kty": "RSA",
                "alg": "RS256",
                "use": "sig",
                "n": BASE64.encode(public.n),
                "e": BASE64.encode(public.e),
            }));
        }
        json!({"keys": keys, "public_cert": {}})
    }

    /// Makes a token for `audience` that expires in so many seconds.
    pub fn sign(&mut self, audience: &str, seconds: i64) -> String {
        self.ensure_key();
        let key_id = self.keys.len() - 1;
        let head = json!({"alg": "RS256", "kid": key_id.to_string()});
        let payload = json!({
            "iss": format!("https://{}", self.team_domain),
            "aud": [audience],
            "exp": jiff::Timestamp::now().as_second() + seconds,
            "type": "app",
        });
        let signed = [head, payload]
            .map(|part| BASE64.encode(part.to_string()))
            .join(".");

        let key = &self.keys[key_id];
        let mut signature = vec![0; key.public().modulus_len()];
        let random = SystemRandom::new();
        key.sign(
            &RSA_PKCS1_SHA256,
            &random,
            signed.as_bytes(),
            &mut signature,
        )
        .unwrap();
        format!("{signed}.{}", BASE64.encode(signature))
    }

    /// Stands for an identity provider. Returns the `Cookie` header.
    pub fn log_in(&mut self, email: &str) -> String {
        let cookie = format!("CF_Authorization={:x}", fastrand::u128(..));
        self.logins.insert(cookie.clone(), email.into());
        cookie
    }

    /// The most specific application that covers the request. It inherits nothing from the others.
    /// A wildcard covers one label, and gives way to a name. The path is taken as it is spelt.
    fn application(&self, host: &str, path: &str) -> Option<&Value> {
        let wildcard = host
            .split_once('.')
            .map(|(_, parent)| format!("*.{parent}"));
        let mut covering = Vec::new();
        for application in &self.applications {
            for uri in uris(application) {
                let (name, prefix) = uri.split_at(uri.find('/').unwrap_or(uri.len()));
                let rest = path.strip_prefix(prefix.trim_end_matches('/'));
                let covers_path = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
                if covers_path && (name == host || Some(name) == wildcard.as_deref()) {
                    covering.push(((name == host, prefix.len()), application));
                }
            }
        }
        let most_specific = covering.into_iter().max_by_key(|(rank, _)| *rank);
        most_specific.map(|(_, application)| application)
    }

    /// Returns the answer to a request that may not pass. One that passes an application is given
    /// its token, unless it is bypassed.
    pub(super) fn turn_away(
        &mut self,
        host: &str,
        path: &str,
        address: IpAddr,
        headers: &mut HeaderMap,
    ) -> Option<Response<Body>> {
        let application = self.application(without_port(host), path)?;
        let policies = self.in_order_of_execution(application);
        let visitor = self.identify(headers, address);

        let first_match = policies.iter().find(|policy| applies(policy, &visitor));
        match first_match.map(|policy| text(&policy["decision"])) {
            Some("bypass") => return None,
            Some("allow" | "non_identity") => {
                let audience = text(&application["aud"]).to_owned();
                let token = self.sign(&audience, TOKEN_SECONDS);
                headers.insert("cf-access-jwt-assertion", token.parse().ok()?);
                return None;
            }
            _ => {}
        }
        let admits_people = policies.iter().any(|policy| policy["decision"] == "allow");
        if admits_people && visitor.email.is_empty() {
            let login = format!("https://{}/cdn-cgi/access/login/{host}", self.team_domain);
            let mut redirect = respond(302, "");
            redirect
                .headers_mut()
                .insert(header::LOCATION, login.parse().ok()?);
            return Some(redirect);
        }
        Some(respond(403, "Forbidden\n"))
    }

    /// Those that need no login come first, and otherwise their precedence decides.
    fn in_order_of_execution(&self, application: &Value) -> Vec<&Value> {
        let mut links = Vec::from_iter(items(&application["policies"]));
        links.sort_by_key(|link| link["precedence"].as_u64());
        let mut policies: Vec<&Value> = links
            .into_iter()
            .filter_map(|link| with_id(&self.policies, &link["id"]))
            .collect();
        policies.sort_by_key(|policy| is_for_people(policy));
        policies
    }

    fn identify(&self, headers: &HeaderMap, address: IpAddr) -> Visitor<'_> {
        let cookie = header_text(headers, "cookie");
        let id = header_text(headers, "cf-access-client-id");
        let secret = header_text(headers, "cf-access-client-secret");
        let mut tokens = self.service_tokens.iter();
        Visitor {
            email: self.logins.get(cookie).map_or("", String::as_str),
            service_token: tokens
                .find(|token| token["client_id"] == id && token["client_secret"] == secret),
            address,
            country: &self.country,
        }
    }
}

/// An application's destinations supersede its domain.
pub(super) fn uris(application: &Value) -> Vec<&str> {
    match items(&application["destinations"]) {
        [] => vec![text(&application["domain"])],
        destinations => destinations
            .iter()
            .map(|destination| text(&destination["uri"]))
            .collect(),
    }
}

/// Whether the policy is tried only after a login.
pub(super) fn is_for_people(policy: &Value) -> bool {
    matches!(text(&policy["decision"]), "allow" | "deny")
}

fn applies(policy: &Value, visitor: &Visitor) -> bool {
    if is_for_people(policy) && visitor.email.is_empty() {
        return false;
    }
    let is_met = |rule: &Value| meets(visitor, rule);
    items(&policy["include"]).iter().any(is_met)
        && items(&policy["require"]).iter().all(is_met)
        && !items(&policy["exclude"]).iter().any(is_met)
}

fn meets(visitor: &Visitor, rule: &Value) -> bool {
    if let Ok(range) = text(&rule["ip"]["ip"]).parse::<IpNet>() {
        return range.contains(&visitor.address);
    }
    let is_named = |token: &Value| rule["service_token"]["token_id"] == token["id"];
    rule["everyone"].is_object()
        || rule["geo"]["country_code"] == visitor.country
        || visitor.service_token.is_some_and(is_named)
        || names_person(rule, visitor.email)
}

fn names_person(rule: &Value, email: &str) -> bool {
    if rule["email"]["email"] == email {
        return true;
    }
    match email.split_once('@') {
        Some((_, domain)) => rule["email_domain"]["domain"] == domain,
        None => false,
    }
}
