//! An offer: what one object asks to have served at one hostname, by one entrance.
//!
//! An offer only asks. Whether it gets the hostname is for `own` to say, and what a request must
//! pass is for `guard`.

use super::section::{Entrance, Section};
use crate::model::chain::{Chain, ServerTls};
use crate::model::hostname::Host;
use crate::model::path_set::PathSet;
use crate::model::policy::Demand;
use crate::model::route::Rule;
use crate::model::{Key, Source};
use crate::translate::annotations::{DnsChoice, Publish};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

#[derive(Clone)]
pub struct Offer {
    pub host: Host,
    /// The specificity of the hostname as it was written, which a listener may have narrowed.
    pub specificity: u32,
    pub section: Rc<Section>,
    pub by: Rc<Offerer>,
    pub dns: DnsChoice,
    pub strength: Strength,
    /// It is a copy, on the tunnel that its hostname leads to, of an offer that chose no tunnel.
    pub has_followed: bool,
    pub content: Content,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    /// It takes the hostname from whoever has it. No tenant may stand in the rescue path's way.
    Overriding,
    Firm,
    /// It has the hostname only until a firm offer comes, as a listener's own hostname does.
    Weak,
}

#[derive(Clone)]
pub enum Content {
    Http(HttpRules),
    Stream(Chain),
    /// A rule in a CloudflareTunnel. cloudflared serves it, and Envoy never sees the request.
    HandWritten(HandWritten),
    /// Its object is over a limit. It keeps the hostname, and serves and inherits nothing.
    Withheld,
}

#[derive(Clone, Default)]
pub struct HttpRules {
    pub rules: Vec<Arc<Rule>>,
    pub wildcard: Wildcard,
    pub visitors: Visitors,
    /// Hostnames that a narrower listener serves. They do not inherit this offer's rules.
    pub except: Vec<Host>,
    /// The hostname that this one stands for. It has that one's policies too.
    pub alias_of: Option<Host>,
    /// The certificate that the object itself brings for this hostname.
    pub certificate: Option<Rc<ServerTls>>,
    /// The followed Ingresses of its namespace that have this hostname and a RoutePolicy. Its rule
    /// may take their requests, so it has their policies too.
    pub neighbours: Rc<[Source]>,
    /// The RoutePolicies that its rules have been given, each with its paths.
    pub policies: BTreeMap<Source, PathSet>,
}

/// What the `*` of a wildcard hostname stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Wildcard {
    #[default]
    AnyLabels,
    OneLabel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Visitors {
    #[default]
    All,
    WithoutTls,
}

#[derive(Clone)]
pub struct HandWritten {
    /// It comes before Envoy, and has no path, so Envoy gets no request for its hostname.
    pub shadows_envoy: bool,
    /// `None` if neither the rule nor its tunnel names a zone.
    pub record: Option<RecordSettings>,
}

#[derive(Clone, PartialEq)]
pub struct RecordSettings {
    pub zone_id: Option<String>,
    pub proxied: bool,
    pub ttl: Option<i32>,
}

/// The objects behind an offer, and what they ask for together.
pub struct Offerer {
    /// The object that has the rules. Faults are reported on it.
    pub source: Source,
    pub created: i64,
    /// The object that wrote the hostname. It is `source`, except where a Service follows another
    /// controller's Ingress.
    pub author: Author,
    /// The other objects that speak for the offer, nearest first: a ListenerSet and its Gateway,
    /// the Ingresses that a Service follows, or the Service that a TunnelBinding names.
    pub parents: Vec<Parent>,
    pub tunnel: TunnelChoice,
    pub login: LoginWish,
    pub lan: LanWish,
}

#[derive(Clone)]
pub struct Author {
    pub source: Source,
    pub created: i64,
}

#[derive(Clone)]
pub struct Parent {
    pub source: Source,
    /// The parent's listener that the offer is on.
    pub listener: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TunnelChoice {
    Made,
    /// The object has its tunnel only because it names none, as cert-manager's solver does. It is
    /// also served wherever its namespace has the hostname.
    FollowsHostname,
}

pub struct LoginWish {
    /// It must not be served unless a policy names it.
    pub is_required: bool,
    /// The CloudflareAccessPolicies that name one of its objects.
    pub policies: BTreeSet<Key>,
}

/// What the annotation `lan` says on all of an offer's objects together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LanWish {
    Everywhere,
    PublicOnly,
    LanOnly,
    /// One object forbids the tunnel, and another the LAN.
    Nowhere,
    /// A value is not understood, so nothing is served and no record is made or removed.
    Unreadable,
}

impl Parent {
    pub fn whole(source: Source) -> Self {
        Self {
            source,
            listener: None,
        }
    }
}

impl LanWish {
    pub fn allows(self, entrance: &Entrance) -> bool {
        match self {
            Self::Everywhere => true,
            Self::PublicOnly => entrance.is_public(),
            Self::LanOnly => !entrance.is_public(),
            Self::Nowhere | Self::Unreadable => false,
        }
    }

    fn publish(self) -> Publish {
        match self {
            Self::Everywhere | Self::PublicOnly => Publish::Yes,
            Self::LanOnly | Self::Nowhere => Publish::No,
            Self::Unreadable => Publish::Undecided,
        }
    }
}

impl Offerer {
    pub fn objects(&self) -> impl Iterator<Item = &Source> {
        let parents = self.parents.iter().map(|parent| &parent.source);
        std::iter::once(&self.source).chain(parents)
    }

    /// Its objects, the nearest first, each with its listener that the offer is on.
    pub fn objects_and_listeners(&self) -> impl Iterator<Item = (&Source, Option<&str>)> {
        let parents = self.parents.iter();
        let parents = parents.map(|parent| (&parent.source, parent.listener.as_deref()));
        std::iter::once((&self.source, None)).chain(parents)
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &Arc<str>> {
        self.objects().map(|object| &object.key.namespace)
    }
}

impl Offer {
    /// A firm offer.
    pub fn new(
        host: Host,
        section: &Rc<Section>,
        by: &Rc<Offerer>,
        dns: &DnsChoice,
        content: Content,
    ) -> Self {
        let mut dns = dns.clone();
        dns.limit_to(by.lan.publish());
        Self {
            specificity: host.specificity(),
            host,
            section: section.clone(),
            by: by.clone(),
            dns,
            strength: Strength::Firm,
            has_followed: false,
            content,
        }
    }

    /// The same offer in another section.
    pub fn moved_to(&self, section: &Rc<Section>) -> Self {
        Self {
            section: section.clone(),
            ..self.clone()
        }
    }

    /// The namespace for which it asks to have the hostname.
    pub fn namespace(&self) -> &Arc<str> {
        &self.by.author.source.key.namespace
    }

    pub fn entrance(&self) -> &Entrance {
        &self.section.entrance
    }

    pub fn is_firm(&self) -> bool {
        self.strength != Strength::Weak
    }

    pub fn is_stream(&self) -> bool {
        self.section.stream_port.is_some() || matches!(self.content, Content::Stream(_))
    }

    /// Whether its objects ask for a login, or keep it from this entrance.
    pub fn may_be_closed(&self) -> bool {
        let login = &self.by.login;
        login.is_required || !login.policies.is_empty() || !self.by.lan.allows(self.entrance())
    }

    pub fn is_hand_written(&self) -> bool {
        matches!(self.content, Content::HandWritten(_))
    }

    pub fn alias_of(&self) -> Option<&Host> {
        match &self.content {
            Content::Http(http) => http.alias_of.as_ref(),
            _ => None,
        }
    }

    pub fn neighbours(&self) -> &[Source] {
        match &self.content {
            Content::Http(http) => &http.neighbours,
            _ => &[],
        }
    }

    /// The RoutePolicies that its rules have been given, each with its paths.
    pub fn policies(&self) -> impl Iterator<Item = (&Source, &PathSet)> {
        let policies = match &self.content {
            Content::Http(http) => Some(&http.policies),
            _ => None,
        };
        policies.into_iter().flatten()
    }

    pub fn note_policy(&mut self, policy: &Source, paths: PathSet) {
        if let Content::Http(http) = &mut self.content {
            http.policies.insert(policy.clone(), paths);
        }
    }

    pub fn rules(&self) -> &[Arc<Rule>] {
        match &self.content {
            Content::Http(http) => &http.rules,
            _ => &[],
        }
    }

    /// Changes each of its rules, and no other offer's copy of them.
    pub fn edit_rules(&mut self, mut edit: impl FnMut(&mut Rule)) {
        if let Content::Http(http) = &mut self.content {
            for rule in &mut http.rules {
                edit(Arc::make_mut(rule));
            }
        }
    }

    pub fn replace_rules(&mut self, rules: Vec<Arc<Rule>>) {
        if let Content::Http(http) = &mut self.content {
            http.rules = rules;
        }
    }

    /// Makes the demand of all that it offers. A stream can meet none, and is closed.
    pub fn demand(&mut self, demand: &Arc<Demand>) {
        if let Content::Stream(chain) = &mut self.content {
            *chain = Chain::closed(chain.server_name.clone());
        }
        self.edit_rules(|rule| rule.policy_mut().demands.push(demand.clone()));
    }

    /// Whether it only keeps wider listeners from its hostname, and leads nowhere itself.
    pub fn is_placeholder(&self) -> bool {
        !self.is_firm() && !self.is_stream() && self.rules().is_empty()
    }
}
