//! Which backend a rule gets, and how it is spoken to.

use super::guards;
use super::values::{self, expected, unsupported};
use super::written::Written;
use crate::model::matcher::TextMatch;
use crate::model::policy::ErrorPages;
use crate::model::route::{Action, Rule};
use crate::model::upstream::{Transport, Upstream};
use crate::model::{Fault, Source, hostname};
use crate::translate::certificates::Reference;
use crate::translate::read::backends::PortRef;
use crate::translate::read::ingress::strrl::Options;
use crate::translate::read::ingress::written::WrittenPath;
use crate::translate::read::policies::endpoint;
use crate::translate::read::reader::Reader;
use crate::translate::read::references;
use std::ops::RangeInclusive;
use std::time::Duration;

/// A mirror's share is counted in millionths.
const EVERY_REQUEST: u32 = 1_000_000;

#[derive(Default)]
pub struct Backend {
    protocol: Option<Protocol>,
    verify: Option<bool>,
    server_name: Option<String>,
    certificates: Certificates,
    connect_timeout: Option<Duration>,
    dials_cluster_ip: bool,
    /// What `default-backend` names.
    stand_in: Option<Upstream>,
    error_statuses: Vec<RangeInclusive<u16>>,
    mirror: Option<Upstream>,
}

#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
enum Protocol {
    Http,
    Https,
    #[strum(serialize = "grpc", serialize = "h2")]
    Grpc,
    #[strum(serialize = "grpcs", serialize = "h2-ssl")]
    Grpcs,
    /// The visitor's scheme.
    #[strum(serialize = "auto_http")]
    Auto,
}

#[derive(Default)]
struct Certificates {
    roots: Option<String>,
    identity: Option<String>,
}

impl Backend {
    pub fn read(reader: &mut Reader, written: &mut Written) -> Self {
        let mut protocol = written.read(reader, "backend-protocol", protocol);
        // A backend to which TLS was passed through speaks nothing else.
        if written.text("ssl-passthrough").is_some() {
            protocol = protocol.or(Some(Protocol::Https));
        }
        let certificates = written.follow(reader, "proxy-ssl-secret", certificates);
        let mut error_statuses = written.read(reader, "custom-http-errors", error_statuses);
        if written.read(reader, "disable-proxy-intercept-errors", values::flag) == Some(true) {
            error_statuses = None;
        }
        Self {
            protocol,
            verify: written.read(reader, "proxy-ssl-verify", values::flag),
            server_name: written.read(reader, "proxy-ssl-name", |name| {
                Ok(hostname::normalise(name)?)
            }),
            certificates: certificates.unwrap_or_default(),
            connect_timeout: written.read(reader, "proxy-connect-timeout", values::time),
            dials_cluster_ip: written.read(reader, "service-upstream", values::flag) == Some(true),
            stand_in: written.follow(reader, "default-backend", first_port),
            error_statuses: error_statuses.unwrap_or_default(),
            mirror: mirror(reader, written),
        }
    }

    pub fn upstream(
        &self,
        reader: &mut Reader,
        namespace: &str,
        path: &WrittenPath,
        options: &Options,
    ) -> Result<Upstream, Fault> {
        let mut upstream = path.upstream(reader, namespace)?;
        if self.dials_cluster_ip {
            upstream.target = reader.backends.at_cluster_ip(upstream.target)?;
        }
        options.shape(&mut upstream.transport);
        self.shape(&mut upstream.transport);
        Ok(upstream)
    }

    /// The default backend takes the place of one that has no endpoint.
    pub fn or_stand_in(&self, reader: &Reader, upstream: Upstream) -> Upstream {
        match &self.stand_in {
            Some(stand_in) if reader.backends.is_down(&upstream.target) => stand_in.clone(),
            _ => upstream,
        }
    }

    fn shape(&self, transport: &mut Transport) {
        if let Some(protocol) = self.protocol {
            transport.http2 = matches!(protocol, Protocol::Grpc | Protocol::Grpcs);
            transport.tls = match protocol {
                Protocol::Http | Protocol::Grpc => None,
                _ => Some(transport.tls.take().unwrap_or_default()),
            };
        }
        transport.connect_timeout = self.connect_timeout.or(transport.connect_timeout);
        let Some(tls) = &mut transport.tls else {
            return;
        };
        tls.verify |= self.verify == Some(true);
        tls.server_name = self.server_name.clone().or(tls.server_name.take());
        tls.identity.clone_from(&self.certificates.identity);
        if tls.verify {
            tls.roots.clone_from(&self.certificates.roots);
        }
    }

    pub fn apply(&self, rule: &mut Rule) {
        if let (Action::Forward(forward), Some(mirror)) = (&mut rule.action, &self.mirror) {
            forward.mirrors.push((mirror.clone(), EVERY_REQUEST));
        }
        if let Some(upstream) = &self.stand_in
            && !self.error_statuses.is_empty()
        {
            rule.policy_mut().error_pages.push(ErrorPages {
                statuses: self.error_statuses.clone(),
                upstream: upstream.clone(),
                path: "/".into(),
            });
        }
    }

    /// With `AUTO_HTTP`, copies of the rules go first that take plain HTTP and pass it on as such.
    pub fn for_each_scheme(&self, rules: Vec<Rule>) -> Vec<Rule> {
        if self.protocol != Some(Protocol::Auto) {
            return rules;
        }
        let mut plain = rules.clone();
        for rule in &mut plain {
            let scheme = TextMatch::Exact("http".into());
            let headers = &mut rule.matcher.headers;
            headers.push(("x-forwarded-proto".into(), scheme));
            if let Action::Forward(forward) = &mut rule.action {
                let destinations = forward.destinations.iter_mut();
                for upstream in destinations.flat_map(|destination| &mut destination.upstream) {
                    upstream.transport.tls = None;
                }
            }
        }
        [plain, rules].concat()
    }
}

fn protocol(text: &str) -> Result<Protocol, Fault> {
    if text.eq_ignore_ascii_case("fcgi") {
        let why = "FastCGI is not spoken; put a web server before the app";
        return Err(unsupported(why));
    }
    let form = "HTTP, HTTPS, GRPC, GRPCS or AUTO_HTTP";
    text.parse().map_err(|_| expected(form))
}

fn certificates(reader: &mut Reader, from: &Source, text: &str) -> Result<Certificates, Fault> {
    let secret = values::object(from, text)?;
    let entries = references::entries(reader, from, &Reference::SecretEntries(secret.clone()))?;
    let mut identity = Ok(None);
    if entries.contains_key("tls.crt") {
        let written = guards::secret_ref(&secret);
        let resolved = references::identity(reader, from, &written, "InvalidCertificateRef");
        identity = guards::usable(reader, from, resolved).map(Some);
    }
    let mut roots = None;
    if entries.contains_key("ca.crt") || !entries.contains_key("tls.crt") {
        roots = Some(guards::roots(reader, from, &secret)?);
    }
    Ok(Certificates {
        roots,
        identity: identity?,
    })
}

fn first_port(reader: &mut Reader, from: &Source, text: &str) -> Result<Upstream, Fault> {
    let service = values::object(from, text)?;
    if service.namespace != from.key.namespace {
        return Err(expected("the name of a Service in this namespace"));
    }
    let object = reader.snapshot.services.get(&service);
    let first = object.and_then(|service| service.spec.as_ref()?.ports.as_ref()?.first());
    let port = PortRef::Number(first.map_or(80, |first| first.port));
    reader.backends.upstream(service, port)
}

fn error_statuses(text: &str) -> Result<Vec<RangeInclusive<u16>>, Fault> {
    let statuses = values::list(text).map(|status| match status.parse() {
        Ok(status @ 400..=599) => Ok(status..=status),
        _ => Err(expected("statuses from 400 to 599, with commas between")),
    });
    statuses.collect()
}

fn mirror(reader: &mut Reader, written: &mut Written) -> Option<Upstream> {
    let body = "mirror-request-body";
    if written.text(body).is_some() {
        written.read(reader, body, |text| {
            if values::flag(text)? {
                return Ok(());
            }
            let why = "a mirror always gets the body, so nothing is mirrored; write on";
            Err(unsupported(why))
        })?;
    }
    written.follow(reader, "mirror-target", |reader, from, url| {
        let not_a_server = || expected("a URL such as http://test.apps.svc$request_uri");
        let server = url.strip_suffix("$request_uri").ok_or_else(not_a_server)?;
        if server.contains('$') {
            return Err(not_a_server());
        }
        let resolved = endpoint::resolve(reader, &from.key.namespace, server)?;
        if resolved.target != "/" {
            return Err(not_a_server());
        }
        Ok(resolved.endpoint.upstream)
    })
}
