//! Where a tunnel's rules lead each hostname, whoever wrote them.

use super::hostname::Host;
use super::pattern;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The parts of a `config` document that decide where a request goes, and what it must show.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct RuleList {
    pub ingress: Vec<ListedRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListedRule {
    pub hostname: String,
    pub path: Option<String>,
    pub service: String,
    origin_request: OriginRequest,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
struct OriginRequest {
    access: Login,
}

/// The Access token that cloudflared demands.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Login {
    required: bool,
    team_name: String,
    aud_tag: Option<Vec<String>>,
}

impl RuleList {
    /// The rule that takes whatever of the hostname no rule for a path does.
    pub fn rule_for(&self, host: &Host) -> Option<&ListedRule> {
        let mut rules = self.ingress.iter();
        rules.find(|rule| rule.is_for_every_path() && rule.matches(host))
    }
}

impl ListedRule {
    fn is_for_every_path(&self) -> bool {
        self.path.as_deref().is_none_or(str::is_empty)
    }

    pub fn matches(&self, host: &Host) -> bool {
        match self.hostname.strip_prefix('*') {
            Some(suffix) => host.as_str().ends_with(suffix),
            None => self.hostname.is_empty() || self.hostname == host.as_str(),
        }
    }

    pub fn takes(&self, host: &Host, path: &str) -> bool {
        let has_path = |written: &String| {
            pattern::compile(written).is_ok_and(|regex| regex.is_match(path.as_bytes()))
        };
        self.matches(host) && (self.is_for_every_path() || self.path.iter().any(has_path))
    }

    /// The port that it dials, at whichever address.
    pub fn port(&self) -> Option<u16> {
        let (_, port) = self.service.rsplit_once(':')?;
        let is_dialled = self.service.contains("://");
        port.parse().ok().filter(|_| is_dialled)
    }

    /// Whether it leads where `ours` does, and lets no one through whom `ours` would stop.
    pub fn stands_in_for(&self, ours: &Self) -> bool {
        let service = self.service.replace("://localhost:", "://127.0.0.1:");
        service == ours.service && self.has_login_of(ours)
    }

    /// Any rule has the login of one that demands none.
    pub fn has_login_of(&self, ours: &Self) -> bool {
        let (login, wanted) = (&self.origin_request.access, &ours.origin_request.access);
        !wanted.required || login == wanted
    }

    pub fn demands_login(&self) -> bool {
        self.origin_request.access.required
    }
}

/// The rule's target, in the words of Cloudflare's dashboard.
impl fmt::Display for ListedRule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.service)?;
        let login = &self.origin_request.access;
        if !login.required {
            return Ok(());
        }
        write!(
            formatter,
            ", with Access JWT validation for team {} and audience {}",
            login.team_name,
            login.aud_tag.as_deref().unwrap_or_default().join(", ")
        )
    }
}
