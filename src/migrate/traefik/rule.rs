//! Reads the rules of one IngressRoute.

use super::case::Case;
use super::matchers::{self, Version};
use super::services::{Backends, Service, ServiceReader};
use crate::api::collection::group_of;
use crate::api::traefik::{MIDDLEWARE, OLD_GROUP};
use crate::check::Id;
use crate::migrate::inventory::{Inventory, items};
use crate::migrate::obstacle::Obstacle;
use crate::migrate::origin::Origin;
use crate::migrate::remark::Remark;
use crate::model::Key;
use crate::model::hostname::Host;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

const MAX_FILTERS: usize = 16;
/// So many characters of a match are enough to tell which is meant.
const MAX_QUOTED: usize = 100;
/// A chain that is deeper than this counts as a guard.
const MAX_CHAIN_DEPTH: usize = 2;

/// The Middlewares that keep no one out. Any other is taken for a guard.
const HARMLESS_MIDDLEWARES: [&str; 11] = [
    "addPrefix",
    "buffering",
    "compress",
    "contentType",
    "errors",
    "headers",
    "redirectScheme",
    "replacePath",
    "retry",
    "stripPrefix",
    "stripPrefixRegex",
];

pub struct Rule {
    pub source: Id,
    /// How the report names it.
    pub title: String,
    /// The highest is tried first.
    pub priority: i64,
    pub entry_points: Vec<String>,
    pub needs_tls: bool,
    /// Together they take at least what the rule does.
    pub cases: Vec<Case>,
    /// The names of its Middlewares, which are in its own namespace.
    pub middlewares: Vec<String>,
    pub backends: Backends,
    pub may_guard: bool,
    /// What keeps all of it from being converted.
    pub obstacle: Option<Obstacle>,
}

/// A field that is not known may be a guard, or a slip for one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    r#match: String,
    #[serde(rename = "kind")]
    _kind: Option<String>,
    #[serde(rename = "priority")]
    _priority: Option<i64>,
    syntax: Option<String>,
    services: Option<Vec<Service>>,
    middlewares: Option<Vec<Reference>>,
    observability: Option<Value>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    namespace: Option<String>,
}

pub struct RuleReader<'a> {
    pub inventory: &'a Inventory,
    pub id: &'a Id,
    pub object: &'a Value,
    pub remarks: Vec<Remark>,
}

impl RuleReader<'_> {
    pub fn read_all(&mut self) -> Vec<Rule> {
        let written = items(&self.object["spec"]["routes"]);
        if written.is_empty() {
            let why = "it has no list of routes".into();
            self.remarks.push(Remark::Unreadable { why });
        }
        written.iter().map(|route| self.read(route)).collect()
    }

    fn read(&mut self, route: &Value) -> Rule {
        let text = route["match"].as_str().unwrap_or_default();
        let written_priority = route["priority"].as_i64().filter(|number| *number != 0);
        let mut rule = Rule {
            source: self.id.clone(),
            title: title(text),
            priority: written_priority.unwrap_or(text.len() as i64),
            entry_points: Origin::of_ingress_route(self.object).entry_points,
            needs_tls: !self.object["spec"]["tls"].is_null(),
            cases: Vec::new(),
            middlewares: Vec::new(),
            backends: Backends::default(),
            may_guard: false,
            obstacle: None,
        };
        let version = self.version(route);
        let cases = matchers::cases(text, version);
        let mut obstacle = cases.as_ref().err().cloned();
        rule.cases = cases.unwrap_or_else(|obstacle| stand_ins(text, &obstacle));
        if obstacle.is_none() {
            obstacle = self.read_action(route, &mut rule).err();
        }
        // A nested rule gets only what its parent passes on, and the parent is closed.
        if !items(&self.object["spec"]["parentRefs"]).is_empty() {
            rule.cases.clear();
            obstacle = Some(Obstacle::Nested);
        }
        rule.may_guard |= obstacle.is_some();
        rule.obstacle = obstacle;
        rule
    }

    fn version(&self, route: &Value) -> Version {
        match route["syntax"].as_str() {
            Some("v2") => Version::Two,
            Some("v3") => Version::Three,
            _ if group_of(self.object) == Some(OLD_GROUP) => Version::Two,
            _ => Version::Either,
        }
    }

    fn read_action(&mut self, route: &Value, rule: &mut Rule) -> Result<(), Obstacle> {
        let written: Written = serde_path_to_error::deserialize(route).map_err(|error| {
            let why = error.to_string();
            Obstacle::Malformed { why }
        })?;
        if !matches!(written.syntax.as_deref(), None | Some("" | "v2" | "v3")) {
            let why = format!("the syntax of {} is not v2 or v3", title(&written.r#match));
            return Err(Obstacle::Malformed { why });
        }
        if written.observability.is_some() {
            let what = "observability".into();
            self.remarks.push(Remark::SettingLost { what });
        }
        self.check_tls_options()?;

        let middlewares = written.middlewares.unwrap_or_default();
        if middlewares.len() > MAX_FILTERS {
            let what = "Middlewares";
            let limit = MAX_FILTERS;
            return Err(Obstacle::TooMany { what, limit });
        }
        for reference in &middlewares {
            let name = self.own_middleware(reference)?;
            rule.may_guard |= self.may_guard(&name, 0);
            rule.middlewares.push(name);
        }
        let mut services = ServiceReader {
            inventory: self.inventory,
            namespace: &self.id.key.namespace,
            remarks: &mut self.remarks,
        };
        rule.backends = services.read(&written.services.unwrap_or_default())?;
        // A rule with no backend is how Traefik is told to refuse.
        rule.may_guard |= rule.backends.references.is_empty() && rule.middlewares.is_empty();
        Ok(())
    }

    /// A TLSOption named `default`, in any namespace, is for every rule with TLS that names none.
    fn check_tls_options(&mut self) -> Result<(), Obstacle> {
        let tls = &self.object["spec"]["tls"];
        let Some(name) = tls["options"]["name"].as_str() else {
            let mut options = self.inventory.of_kind("TLSOption");
            let default =
                options.find(|(id, option)| &*id.key.name == "default" && asks_clients(option));
            return match default {
                Some((id, _)) if !tls.is_null() => Err(Obstacle::TlsOptions {
                    name: id.key.to_string(),
                }),
                _ => Ok(()),
            };
        };
        let namespace = tls["options"]["namespace"].as_str();
        let key = Key::new(namespace.unwrap_or(&self.id.key.namespace), name);
        let option = self.inventory.find("TLSOption", &key);
        if option.is_none_or(asks_clients) {
            let name = key.to_string();
            return Err(Obstacle::TlsOptions { name });
        }
        let what = format!("TLSOption {key}");
        self.remarks.push(Remark::SettingLost { what });
        Ok(())
    }

    /// Traefik also takes `namespace-name@kubernetescrd`.
    fn own_middleware(&self, reference: &Reference) -> Result<String, Obstacle> {
        let namespace = &*self.id.key.namespace;
        let name = &reference.name;
        if name.contains('@') {
            let qualified = name.strip_suffix("@kubernetescrd");
            let short = qualified.and_then(|name| name.strip_prefix(&format!("{namespace}-")));
            return match short {
                Some(short) if self.middleware(short).is_some() => Ok(short.into()),
                _ => Err(Obstacle::ForeignMiddleware { name: name.clone() }),
            };
        }
        match reference.namespace.as_deref() {
            Some(other) if !other.is_empty() && other != namespace => {
                let name = format!("{other}/{name}");
                Err(Obstacle::ForeignMiddleware { name })
            }
            _ => Ok(name.clone()),
        }
    }

    fn middleware(&self, name: &str) -> Option<&Value> {
        let key = Key::new(&self.id.key.namespace, name);
        self.inventory.find(MIDDLEWARE, &key)
    }

    fn may_guard(&self, name: &str, depth: usize) -> bool {
        let spec = self.middleware(name).map(|object| &object["spec"]);
        let Some(Value::Object(fields)) = spec else {
            return true;
        };
        fields.iter().any(|(kind, settings)| {
            if kind == "chain" && depth < MAX_CHAIN_DEPTH {
                let mut links = items(&settings["middlewares"]).iter();
                return links.any(|link| self.link_may_guard(link, depth + 1));
            }
            !HARMLESS_MIDDLEWARES.contains(&kind.as_str())
        })
    }

    fn link_may_guard(&self, link: &Value, depth: usize) -> bool {
        let reference = Reference::deserialize(link).ok();
        let name = reference.and_then(|reference| self.own_middleware(&reference).ok());
        name.is_none_or(|name| self.may_guard(&name, depth))
    }
}

fn asks_clients(option: &Value) -> bool {
    !option["spec"]["clientAuth"].is_null()
}

fn title(text: &str) -> String {
    let one_line = text.split_whitespace().join(" ");
    match one_line.char_indices().nth(MAX_QUOTED) {
        Some((end, _)) => format!("{}…", &one_line[..end]),
        None if one_line.is_empty() => "a rule with no match".into(),
        None => one_line,
    }
}

/// For a match that cannot be understood: all of each hostname that it quotes. With none, it is
/// all of every hostname, unless Traefik cannot have served it either.
fn stand_ins(text: &str, obstacle: &Obstacle) -> Vec<Case> {
    if *obstacle == Obstacle::Contradiction {
        return Vec::new();
    }
    let quoted = text.split(['`', '"', '\'']).skip(1).step_by(2);
    let hosts = quoted
        .filter(|text| text.contains('.') && !text.contains('_'))
        .filter_map(|text| Host::parse(Some(text)).ok());
    let cases: Vec<_> = hosts
        .unique()
        .map(|host| Case {
            host,
            ..Case::default()
        })
        .collect();
    if cases.is_empty() && matches!(obstacle, Obstacle::TooManyCases { .. }) {
        return vec![Case::default()];
    }
    cases
}
