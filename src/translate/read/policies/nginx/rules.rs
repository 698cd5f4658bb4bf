//! Makes the rules of one Ingress at one hostname, from its own settings and its server's.

use super::Survey;
use super::addresses::Addresses;
use super::forward::{AuthCall, AuthService};
use super::paths::{self, Pattern, Rewriting};
use super::server::{Member, Server};
use super::settings::Settings;
use crate::model::fault::{ForeignFault, IngressFault};
use crate::model::hostname::Host;
use crate::model::matcher::{Matcher, PathMatch};
use crate::model::policy::{Answer, Demand, Endpoint, Policy};
use crate::model::route::{Action, Redirect, Rule};
use crate::model::{Fault, Key};
use crate::translate::read::ingress::patterns::looks_like_pattern;
use crate::translate::read::ingress::rule_maker::RuleMaker;
use crate::translate::read::ingress::strrl::Options;
use crate::translate::read::ingress::written::WrittenPath;
use crate::translate::read::policies::probe;
use crate::translate::read::reader::Reader;
use std::sync::Arc;

/// ingress-nginx asks for no credentials on paths that begin so, and does not redirect them.
const ACME_PATH: &str = "/.well-known/acme-challenge";
const PERMANENT_REDIRECT: u16 = 308;

pub struct Rules<'r, 'a> {
    maker: &'r RuleMaker<'r>,
    server: &'r Server<'a>,
    settings: &'r Settings<'a>,
    /// What the Ingress's own paths demand, besides what the server does.
    demands: Vec<Arc<Demand>>,
    /// The same, for a path where no one can give credentials.
    anonymous_demands: Vec<Arc<Demand>>,
    wants_https: bool,
}

impl<'r, 'a> Rules<'r, 'a> {
    pub fn new(
        reader: &mut Reader,
        survey: &Survey,
        maker: &'r RuleMaker<'r>,
        server: &'r Server<'a>,
        settings: &'r Settings<'a>,
    ) -> Self {
        let mut is_closed = settings.written.closed.paths;
        let mut credentials = Vec::from_iter(settings.password.clone());
        if let Some(call) = &settings.auth_call {
            match auth_endpoint(reader, survey, &maker.ingress.source.key, server, call) {
                Ok(endpoint) => credentials.push(call.demand(endpoint)),
                Err(fault) => {
                    settings.written.complain(reader, "auth-url", fault);
                    is_closed = true;
                }
            }
        }
        // As in nginx, a location has the server's addresses only if it has none of its own.
        let mut lists: Vec<&Addresses> = settings.addresses.iter().collect();
        if lists.is_empty() {
            lists.extend(server.snippets().flat_map(|snippet| &snippet.addresses));
        }
        let servers_satisfy = server.snippets().find_map(|snippet| snippet.satisfy);
        let satisfy = settings.satisfy.or(servers_satisfy).unwrap_or_default();
        let demands = |credentials| {
            if is_closed {
                return vec![Demand::unmet()];
            }
            satisfy.combine(&lists, credentials)
        };
        Self {
            maker,
            server,
            settings,
            demands: demands(credentials),
            anonymous_demands: demands(Vec::new()),
            wants_https: settings.wants_https(reader, &server.host),
        }
    }

    fn ingress(&self) -> &Key {
        &self.maker.ingress.source.key
    }

    pub fn all(&self, reader: &mut Reader, paths: &[WrittenPath]) -> Vec<Rule> {
        let mut rules = Vec::from_iter(self.app_root());
        let snippets = self.settings.server_snippet.iter();
        let snippets = snippets.chain([&self.settings.snippet]);
        for location in snippets.flat_map(|snippet| &snippet.locations) {
            let mut rule = location.rule(self.maker, self.server.has_patterns);
            self.apply_server(&mut rule, None);
            location.effects.apply(&mut rule, self.ingress(), None);
            rules.push(rule);
        }
        for path in paths {
            rules.extend(self.for_path(reader, path));
        }
        for rule in &mut rules {
            rule.policy.take_if(|policy| **policy == Policy::default());
        }
        rules
    }

    /// nginx answers this before it asks for credentials.
    fn app_root(&self) -> Option<Rule> {
        let location = self.settings.app_root.clone()?;
        let root = Matcher::for_path(PathMatch::Exact("/".into()));
        let mut rule = self.maker.rule(root, Action::Respond(302));
        self.apply_server(&mut rule, None);
        let policy = rule.policy_mut();
        policy.answer.get_or_insert(Answer {
            status: 302,
            location: Some(location),
            body: None,
        });
        policy.demands.extend(self.demands_of_redirects());
        Some(rule)
    }

    /// The rule of the hostname that redirects to this one.
    pub fn twin(&self) -> Rule {
        let redirect = Action::Redirect(Redirect {
            status: PERMANENT_REDIRECT,
            scheme: None,
            host: Some(self.server.host.to_string()),
            port: None,
            path: None,
        });
        let everything = Matcher::for_path(PathMatch::segments("/"));
        let mut rule = self.maker.rule(everything, redirect);
        let of_server = self.server.demands.iter().cloned();
        for demand in of_server.chain(self.demands_of_redirects()) {
            rule.policy_mut().demands.push(demand);
        }
        rule
    }

    /// Credentials are asked for where a redirect leads. All other guards hold for it too.
    fn demands_of_redirects(&self) -> impl Iterator<Item = Arc<Demand>> {
        let holds =
            |demand: &&Arc<Demand>| matches!(***demand, Demand::Addresses(_) | Demand::Unmet);
        self.demands.iter().filter(holds).cloned()
    }

    fn apply_server(&self, rule: &mut Rule, path: Option<&WrittenPath>) {
        let demands = &mut rule.policy_mut().demands;
        demands.extend_from_slice(&self.server.demands);
        for snippet in self.server.snippets() {
            snippet.effects.apply(rule, self.ingress(), path);
        }
    }

    fn for_path(&self, reader: &mut Reader, path: &WrittenPath) -> Vec<Rule> {
        let (matcher, rewriting) = match self.read_path(path) {
            Ok(read) => read,
            Err(fault) => {
                reader.fault(&self.maker.ingress.source, fault);
                if !self.has_any_guard(reader) {
                    return Vec::new();
                }
                let mut rule = self.maker.closed_rule(reader, path);
                self.keep_before_open_patterns(reader, &mut rule.matcher, path);
                return vec![rule];
            }
        };
        let backend = &self.settings.backend;
        let namespace = &self.ingress().namespace;
        let upstream = backend.upstream(reader, namespace, path, self.maker.options);
        let upstream = upstream.map(|upstream| backend.or_stand_in(reader, upstream));
        let action = self.maker.forward(reader, upstream);
        let mut rule = self.maker.rule(matcher, action);
        self.keep_before_open_patterns(reader, &mut rule.matcher, path);

        self.apply_server(&mut rule, Some(path));
        for effects in [
            &self.settings.snippet.effects,
            &self.settings.traffic.effects,
        ] {
            effects.apply(&mut rule, self.ingress(), Some(path));
        }
        self.settings.traffic.apply(&mut rule);
        backend.apply(&mut rule);
        let policy = rule.policy_mut();
        match rewriting {
            Some(Rewriting::Path(rewrite)) => policy.rewrites.push(rewrite),
            Some(Rewriting::Redirect(redirect)) => policy.url_redirects.push(redirect),
            None => {}
        }
        if path.text.starts_with(ACME_PATH) {
            policy.demands.extend_from_slice(&self.anonymous_demands);
        } else {
            policy.demands.extend_from_slice(&self.demands);
            policy.https_redirect = self.wants_https.then_some(PERMANENT_REDIRECT);
        }
        backend.for_each_scheme(self.with_canary(reader, rule, path))
    }

    fn is_guarded(&self) -> bool {
        // A snippet guards a path too by answering in the backend's place.
        !self.demands.is_empty() || self.settings.snippet.effects.answer.is_some()
    }

    /// Guards of other spellings count too.
    fn has_any_guard(&self, reader: &mut Reader) -> bool {
        self.is_guarded() || probe::is_guarded(reader, self.maker.ingress, &self.server.host)
    }

    /// In nginx such a path got no request at all, and so its guard held for nothing.
    fn keep_before_open_patterns(
        &self,
        reader: &mut Reader,
        matcher: &mut Matcher,
        path: &WrittenPath,
    ) {
        let patterns = self.server.open_patterns.iter();
        let needed = patterns.filter_map(|pattern| pattern.rank_to_pass(path.text));
        if let Some(rank) = needed.max()
            && self.has_any_guard(reader)
        {
            matcher.ranks_as = Some(rank);
        }
    }

    /// A guarded path must take all that it took in nginx. There, one pattern makes patterns of
    /// all the paths of its hostname, and `ImplementationSpecific` does not stop at a slash.
    fn read_path(&self, path: &WrittenPath) -> Result<(Matcher, Option<Rewriting>), Fault> {
        let follows_host = self.is_guarded() || looks_like_pattern(path.text);
        let is_pattern = self.settings.makes_pattern(path)
            || (self.server.has_patterns && follows_host && path.path_type.is_some());
        let pattern =
            || Pattern::of_ingress(path.text).map_err(|why| IngressFault::InvalidPattern { why });

        let matcher = if is_pattern {
            paths::matcher(path.text, &pattern()?)
        } else {
            let is_widened = self.is_guarded()
                && path.path_type == Some("ImplementationSpecific")
                && !path.text.ends_with(['/', '*']);
            let mut matcher = self.maker.router.matcher(path)?;
            matcher.path = match matcher.path {
                PathMatch::Segments(prefix) if is_widened && !prefix.is_empty() => {
                    PathMatch::StartsWith(prefix)
                }
                matched => matched,
            };
            matcher
        };
        let rewriting = match self.settings.rewrite_target(path) {
            Some(target) => Some(pattern()?.rewrite(target, None)?),
            None => None,
        };
        Ok((matcher, rewriting))
    }

    /// As in nginx, a canary with no endpoint leaves all requests to the main.
    fn with_canary(&self, reader: &mut Reader, rule: Rule, path: &WrittenPath) -> Vec<Rule> {
        let mut canaries = self.server.canaries.iter();
        let Some(attached) = canaries.find(|attached| attached.joins(self.ingress(), path)) else {
            return vec![rule];
        };
        let namespace = &self.ingress().namespace;
        let backend = &self.settings.backend;
        match backend.upstream(reader, namespace, &attached.path, self.maker.options) {
            Ok(upstream) if reader.backends.is_down(&upstream.target) => vec![rule],
            Ok(upstream) => attached.canary.split(rule, upstream),
            Err(fault) => {
                reader.fault(&attached.canary.written.source, fault);
                vec![rule]
            }
        }
    }
}

fn auth_endpoint(
    reader: &mut Reader,
    survey: &Survey,
    ingress: &Key,
    server: &Server,
    call: &AuthCall,
) -> Result<Endpoint, Fault> {
    let (host, authority) = match &call.service {
        AuthService::At(endpoint) => return Ok(Endpoint::clone(endpoint)),
        AuthService::OnRequestsHost => (&server.host, None),
        AuthService::On(host) => (host, Some(host.to_string())),
    };
    let found = survey.server(ingress, host);
    let found = found.and_then(|server| auth_path(server, &call.path));
    let (member, path) = found.ok_or_else(|| no_auth_path(host, call))?;

    let settings = &member.settings;
    let options = Options::read(reader, &settings.written.source, &settings.ingress.metadata);
    let backend = &settings.backend;
    Ok(Endpoint {
        upstream: backend.upstream(reader, &ingress.namespace, path, &options)?,
        authority,
    })
}

fn no_auth_path(host: &Host, call: &AuthCall) -> ForeignFault {
    ForeignFault::NoAuthPath {
        host: host.clone(),
        path: call.path.clone(),
    }
}

/// The path that serves `asked`, if it can be an auth service's. An app that takes every path would
/// let everyone in by answering 200, if the auth service's Ingress were missing.
fn auth_path<'s, 'a>(
    server: &'s Server<'a>,
    asked: &str,
) -> Option<(&'s Member<'a>, &'s WrittenPath<'a>)> {
    let wanted = PathMatch::Exact(asked.into());
    let serves = |path: &WrittenPath| match path.as_text() {
        Ok(PathMatch::Fallback) | Err(_) => false,
        Ok(PathMatch::Segments(prefix)) if prefix.is_empty() => false,
        Ok(matched) => matched.may_cover(&wanted),
    };
    let members = server.members.iter().rev();
    let paths = members.flat_map(|member| member.paths.iter().map(move |path| (member, path)));
    let (member, path) = paths
        .filter(|(_, path)| serves(path))
        .max_by_key(|(_, path)| (path.path_type == Some("Exact"), path.text.len()))?;

    let settings = &member.settings;
    let is_unfit = settings.written.text("auth-url").is_some()
        || settings.written.closed.paths
        || settings.rewrite_target(path).is_some()
        || settings.snippet.effects.rewrite.is_some();
    (!is_unfit).then_some((member, path))
}
