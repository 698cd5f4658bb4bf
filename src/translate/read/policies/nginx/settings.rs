//! All that the annotations of one Ingress ask for.

use super::addresses::Addresses;
use super::backend::Backend;
use super::canary;
use super::forward::AuthCall;
use super::guards::{self, Clients, Satisfy};
use super::paths::Pattern;
use super::snippet::Snippet;
use super::table::Scope;
use super::traffic::Traffic;
use super::values::{self, expected, unsupported};
use super::variables;
use super::written::Written;
use crate::model::Fault;
use crate::model::hostname::Host;
use crate::model::policy::{Demand, Template};
use crate::translate::read::ingress::class::written_hosts;
use crate::translate::read::ingress::tls::covers;
use crate::translate::read::ingress::written::WrittenPath;
use crate::translate::read::reader::Reader;
use k8s_openapi::api::networking::v1::Ingress;

pub struct Settings<'a> {
    pub written: Written<'a>,
    pub ingress: &'a Ingress,

    pub addresses: Vec<Addresses>,
    pub password: Option<Demand>,
    pub auth_call: Option<AuthCall>,
    pub satisfy: Option<Satisfy>,

    uses_regex: bool,
    rewrite_target: Option<&'a str>,
    https: Https,
    pub backend: Backend,
    pub traffic: Traffic,
    pub snippet: Snippet,

    // These are for the whole hostname.
    pub server_snippet: Option<Snippet>,
    pub clients: Option<Clients>,
    pub app_root: Option<Template>,
    pub aliases: Vec<Host>,
    pub redirects_www: bool,
}

/// Whether a visitor who comes by plain HTTP is sent to HTTPS.
#[derive(Clone, Copy)]
enum Https {
    Optional,
    WhereServed,
    Always,
}

impl<'a> Settings<'a> {
    pub fn read(reader: &mut Reader, mut written: Written<'a>, ingress: &'a Ingress) -> Self {
        let snippet = written.read(reader, "configuration-snippet", |text| {
            Snippet::parse(text, Scope::Paths)
        });
        let mut snippet = snippet.unwrap_or_default();
        let mut addresses = guards::addresses(reader, &mut written);
        addresses.extend(snippet.addresses.take());
        let satisfy = written.read(reader, "satisfy", Satisfy::parse);
        let rewrite_target = written.read(reader, "rewrite-target", |target| {
            if snippet.effects.rewrite.is_some() {
                let why = "the snippet rewrites the path too; keep one of the two";
                return Err(unsupported(why));
            }
            check_target(target)
        });
        // As in nginx, only a canary's own value counts. A main's is only checked.
        canary::is_sticky(reader, &mut written);
        let aliases = written.read(reader, "server-alias", aliases);

        Self {
            ingress,
            addresses,
            password: guards::password(reader, &mut written),
            auth_call: AuthCall::read(reader, &mut written, &written_hosts(ingress)),
            satisfy: satisfy.or(snippet.satisfy),
            uses_regex: is_on(reader, &mut written, "use-regex"),
            rewrite_target: rewrite_target.filter(|target| !target.is_empty()),
            https: https(reader, &mut written),
            backend: Backend::read(reader, &mut written),
            traffic: Traffic::read(reader, &mut written),
            snippet,
            server_snippet: written.read(reader, "server-snippet", |text| {
                Snippet::parse(text, Scope::Host)
            }),
            clients: guards::clients(reader, &mut written),
            app_root: written.read(reader, "app-root", app_root),
            aliases: aliases.unwrap_or_default(),
            redirects_www: is_on(reader, &mut written, "from-to-www-redirect"),
            written,
        }
    }

    pub fn has_guard(&self) -> bool {
        self.written.closed.paths
            || self.password.is_some()
            || self.auth_call.is_some()
            || !self.addresses.is_empty()
    }

    /// How many `location` blocks its snippets have.
    pub fn locations(&self) -> usize {
        let snippets = self.server_snippet.iter().chain([&self.snippet]);
        snippets.map(|snippet| snippet.locations.len()).sum()
    }

    /// A target that is the path itself rewrites nothing.
    pub fn rewrite_target(&self, path: &WrittenPath) -> Option<&'a str> {
        self.rewrite_target.filter(|target| *target != path.text)
    }

    pub fn makes_pattern(&self, path: &WrittenPath) -> bool {
        // A target that was refused must still close all that its paths would have matched.
        let target = self.written.text("rewrite-target");
        let rewrites = target.is_some_and(|target| !target.is_empty() && target != path.text);
        path.path_type.is_some() && (self.uses_regex || rewrites)
    }

    /// Cloudflare has a certificate for every hostname, but the LAN only for those of `spec.tls`.
    pub fn wants_https(&self, reader: &mut Reader, host: &Host) -> bool {
        match self.https {
            Https::Optional => return false,
            Https::Always => return true,
            Https::WhereServed => {}
        }
        let mut entries = self
            .ingress
            .spec
            .iter()
            .flat_map(|spec| &spec.tls)
            .flatten();
        if reader.settings.lan.is_none() || entries.any(|entry| covers(entry, host)) {
            return true;
        }
        let why = "the LAN path has no certificate for it; list the hostname under spec.tls, or \
                   write force-ssl-redirect";
        let fault = unsupported(why).within(host);
        self.written.complain(reader, "ssl-redirect", fault);
        false
    }
}

fn is_on(reader: &mut Reader, written: &mut Written, name: &str) -> bool {
    written.read(reader, name, values::flag) == Some(true)
}

fn https(reader: &mut Reader, written: &mut Written) -> Https {
    let is_asked = is_on(reader, written, "ssl-redirect");
    if is_on(reader, written, "force-ssl-redirect") {
        Https::Always
    } else if is_asked {
        Https::WhereServed
    } else {
        Https::Optional
    }
}

/// What is wrong with a target does not depend on the path that it is for.
fn check_target(target: &str) -> Result<&str, Fault> {
    if let Ok(pattern) = Pattern::of_ingress("/") {
        pattern.rewrite(target, None)?;
    }
    Ok(target)
}

fn app_root(path: &str) -> Result<Template, Fault> {
    if !path.starts_with('/') || path == "/" || path.starts_with("/?") || path.starts_with("/#") {
        return Err(expected("a path below /, such as /app"));
    }
    variables::location(path)
}

fn aliases(text: &str) -> Result<Vec<Host>, Fault> {
    let names = values::list(text).flat_map(str::split_whitespace);
    let hosts = names.map(|name| match Host::parse(Some(name))? {
        host if host.is_any() => Err(expected("hostnames, with commas between")),
        host => Ok(host),
    });
    hosts.collect()
}
