//! What Traefik's annotations ask of one Ingress and of its Services.

use super::annotations::{self, Place, Written};
use super::stack::Stack;
use super::walk::Walk;
use super::{follow, paths, service};
use crate::model::hostname::Host;
use crate::model::matcher::Matcher;
use crate::model::route::Rule;
use crate::model::{Fault, Source};
use crate::translate::annotations::invalid;
use crate::translate::read::ingress::paths as plain_paths;
use crate::translate::read::ingress::written::{WrittenPath, read_hosts};
use crate::translate::read::offer::{LanWish, Offerer};
use crate::translate::read::reader::Reader;
use crate::translate::snapshot::Snapshot;

/// The names that Traefik's chart and its guides give to the two public entry points.
const PLAIN_ENTRY_POINTS: [&str; 2] = ["web", "http"];
const SECURE_ENTRY_POINTS: [&str; 3] = ["websecure", "web-secure", "https"];
const PERMANENT_REDIRECT: u16 = 308;

pub struct Router {
    ingress: Source,
    stack: Stack,
    options: Options,
}

#[derive(Default)]
struct Options {
    matcher: PathMatcher,
    schemes: Schemes,
}

/// How paths of the type ImplementationSpecific are read.
#[derive(Clone, Copy, Default, PartialEq, strum::EnumString)]
enum PathMatcher {
    #[default]
    PathPrefix,
    Path,
    PathRegexp,
}

/// The schemes by which Traefik served the Ingress.
#[derive(Clone, Copy, Default, PartialEq)]
enum Schemes {
    #[default]
    Both,
    Plain,
    Secure,
}

impl Router {
    pub fn read(reader: &mut Reader, by: &Offerer) -> Self {
        let mut router = Self {
            ingress: by.source.clone(),
            stack: Stack::default(),
            options: Options::default(),
        };
        let Some(ingress) = reader.snapshot.ingresses.get(&by.source.key) else {
            return router;
        };
        let written = annotations::written(&ingress.metadata);
        if written.is_empty() {
            return router;
        }

        let hosts = hosts(reader.snapshot, &by.source);
        let mut walk = Walk::new(reader, &by.source, &hosts);
        let options = &mut router.options;
        let honour = |walk: &mut Walk, annotation: &Written| options.set(walk, annotation, by.lan);
        annotations::read(
            &mut walk,
            &written,
            Some(Place::Ingress),
            |fault| fault,
            honour,
        );
        if options.schemes == Schemes::Secure {
            let redirect = &mut walk.stack.policy.https_redirect;
            redirect.get_or_insert(PERMANENT_REDIRECT);
        }
        router.stack = walk.stack;
        router
    }

    pub fn matcher(&self, path: &WrittenPath) -> Result<Matcher, Fault> {
        let text = path.text;
        let matcher = match path.path_type {
            Some("ImplementationSpecific") if !text.is_empty() => self.options.matcher,
            _ => PathMatcher::PathPrefix,
        };
        let refusal = |cure| invalid(&format!("{}router.pathmatcher", annotations::PREFIX), cure);
        let matched = match matcher {
            PathMatcher::PathRegexp => return paths::sought(text).map_err(refusal),
            // Traefik 2 read braces as a pattern, which a guard would now miss.
            _ if self.guards() && text.contains('{') => {
                let cure = "set it to PathRegexp, and write a regular expression";
                return Err(refusal(format!("{text:?} has a placeholder; {cure}")));
            }
            PathMatcher::Path => plain_paths::parse("Exact", text)?,
            PathMatcher::PathPrefix if self.guards() => paths::by_characters(path.as_text()?, text),
            PathMatcher::PathPrefix => path.as_text()?,
        };
        Ok(Matcher::for_path(matched))
    }

    fn guards(&self) -> bool {
        !self.stack.policy.demands.is_empty()
    }

    /// People pair an Ingress for plain HTTP, which only redirects, with a guarded one for HTTPS.
    /// Here both get both schemes, so the first must lose the tie.
    fn yields(&self) -> bool {
        match self.options.schemes {
            Schemes::Plain => true,
            Schemes::Both => self.stack.policy.https_redirect.is_some() && !self.guards(),
            Schemes::Secure => false,
        }
    }

    /// Returns the rule with all that is asked of it, and any copies that this needs.
    pub fn apply(&self, reader: &mut Reader, mut rule: Rule) -> Vec<Rule> {
        if self.yields() {
            rule.created = i64::MAX;
        }
        let services = service::annotated_behind(reader.snapshot, &rule);
        if services.is_empty() {
            return self.stack.apply(rule);
        }
        let hosts = hosts(reader.snapshot, &self.ingress);
        let mut walk = Walk::new(reader, &self.ingress, &hosts);
        walk.stack = self.stack.clone();
        for (key, written) in &services {
            service::read(&mut walk, key, written, &mut rule);
        }
        walk.stack.apply(rule)
    }
}

fn hosts(snapshot: &Snapshot, ingress: &Source) -> Vec<Host> {
    let object = snapshot.ingresses.get(&ingress.key);
    let Some(spec) = object.and_then(|object| object.spec.as_ref()) else {
        return Vec::new();
    };
    read_hosts(spec).paths.into_keys().collect()
}

impl Options {
    fn set(&mut self, walk: &mut Walk, annotation: &Written, lan: LanWish) -> Result<(), Fault> {
        match annotation.name.as_str() {
            "router.middlewares" => {
                let user = walk.user;
                follow::list(walk, &user.key.namespace, annotation.list()?);
            }
            "router.entrypoints" => self.schemes = schemes(annotation, lan)?,
            "router.tls" if annotation.flag()? => self.schemes = Schemes::Secure,
            "router.pathmatcher" => {
                let cure = "write Path, PathPrefix or PathRegexp";
                let matcher = annotation.value.parse();
                self.matcher = matcher.map_err(|_| annotation.invalid(cure))?;
            }
            "router.observability.accesslogs" => {
                walk.stack.policy.is_unlogged = !annotation.flag()?;
            }
            _ => {}
        }
        Ok(())
    }
}

/// An entry point with a name of the user's own is often on a private address, which was then the
/// only guard.
fn schemes(annotation: &Written, lan: LanWish) -> Result<Schemes, Fault> {
    let list = annotation.list()?.to_ascii_lowercase();
    let has_any = |names: &[&str]| list.split(',').any(|name| names.contains(&name.trim()));
    match (has_any(&PLAIN_ENTRY_POINTS), has_any(&SECURE_ENTRY_POINTS)) {
        (true, true) => Ok(Schemes::Both),
        (true, false) => Ok(Schemes::Plain),
        (false, true) => Ok(Schemes::Secure),
        (false, false) if list.is_empty() || lan == LanWish::LanOnly => Ok(Schemes::Both),
        (false, false) => Err(annotation.invalid(
            "it names neither web nor websecure, so it may have been private; \
             if it was, set cloudflare.unmango.dev/lan: only",
        )),
    }
}
