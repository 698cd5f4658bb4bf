//! Collects the offers and needs of all objects while they are read.

use super::backends::Backends;
use super::directory::Directory;
use super::needs::{GeneratedTunnel, Needs};
use super::offer::{Content, LanWish, Offer, Offerer, Parent, Visitors};
use super::offerer::Offerers;
use super::policies::envoy_gateway::index::EnvoyPolicies;
use super::policies::route_policy::index::RoutePolicies;
use super::section::{Entrance, Group, ListenerRank, Section, Sharing, StreamPort};
use crate::api::names::SERVED_BY;
use crate::model::fault::{ConnectorFault, ServingFault};
use crate::model::hostname::Host;
use crate::model::{Fault, Key, Kind, Source};
use crate::translate::annotations::{self, DnsChoice};
use crate::translate::faults::Faults;
use crate::translate::inputs::{Inputs, TunnelName};
use crate::translate::settings::Settings;
use crate::translate::snapshot::{Metadata, Snapshot};
use kube::api::ObjectMeta;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

pub struct Reader<'a> {
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub directory: &'a Directory,
    pub backends: Backends<'a>,
    pub offerers: Offerers<'a>,
    pub route_policies: RoutePolicies<'a>,
    pub envoy_policies: EnvoyPolicies,
    pub offers: Vec<Offer>,
    pub needs: Needs,
    pub faults: Faults,
    /// How many certificates each namespace has named.
    pub references_from: BTreeMap<Arc<str>, usize>,
    sections_made: usize,
}

/// The sections of a group that serves plain HTTP rules alike on its tunnel and on the LAN.
pub struct HttpSections {
    pub tunnel: Rc<Section>,
    /// This is empty while the LAN path is off.
    lan: Vec<Rc<Section>>,
}

impl<'a> Reader<'a> {
    pub fn new(inputs: Inputs<'a>, directory: &'a Directory) -> Self {
        let Inputs { snapshot, settings } = inputs;
        Self {
            snapshot,
            settings,
            directory,
            backends: Backends::new(inputs, directory),
            offerers: Offerers::new(snapshot),
            route_policies: RoutePolicies::new(snapshot),
            envoy_policies: EnvoyPolicies::new(snapshot),
            offers: Vec::new(),
            needs: Needs::default(),
            faults: Faults::default(),
            references_from: BTreeMap::new(),
            sections_made: 0,
        }
    }

    pub fn inputs(&self) -> Inputs<'a> {
        Inputs {
            snapshot: self.snapshot,
            settings: self.settings,
        }
    }

    pub fn fault(&mut self, object: &Source, fault: impl Into<Fault>) {
        self.faults.raise(object, fault);
    }

    pub fn dns_choice(&mut self, object: &Source, metadata: &ObjectMeta) -> DnsChoice {
        DnsChoice::read(object, metadata, &mut self.faults)
    }

    pub fn report_unknown(
        &mut self,
        object: &Source,
        metadata: &ObjectMeta,
        prefix: &str,
        known: &[&str],
    ) {
        annotations::report_unknown(object, metadata, prefix, known, &mut self.faults);
    }

    pub fn offerer(&mut self, object: &Source, parents: Vec<Parent>) -> Offerer {
        self.offerers.read(object, parents, &mut self.faults)
    }

    /// A new section, with no listener's rank, certificate or port.
    pub fn section(&mut self, entrance: Entrance, tunnel: &Key, group: &Group) -> Section {
        self.sections_made += 1;
        let sharing = match group {
            Group::Ingresses => Sharing::ByPath,
            _ => Sharing::ByInvitation,
        };
        Section {
            id: self.sections_made,
            entrance,
            tunnel: tunnel.clone(),
            group: group.clone(),
            sharing,
            rank: ListenerRank::default(),
            is_internal: false,
            certificate: None,
            default_certificate: None,
            stream_port: None,
        }
    }

    pub fn stream_section(&mut self, tunnel: &Key, group: &Group, port: StreamPort) -> Section {
        Section {
            stream_port: Some(port),
            ..self.section(Entrance::Tunnel(tunnel.clone()), tunnel, group)
        }
    }

    pub fn http_sections(&mut self, tunnel: &Key, group: &Group) -> HttpSections {
        let public = self.section(Entrance::Tunnel(tunnel.clone()), tunnel, group);
        let mut lan = Vec::new();
        if self.settings.lan.is_some() {
            lan.push(Rc::new(self.section(Entrance::LanHttp, tunnel, group)));
            lan.push(Rc::new(Section {
                default_certificate: self.needs.default_certificate.clone(),
                ..self.section(Entrance::LanHttps, tunnel, group)
            }));
        }
        HttpSections {
            tunnel: Rc::new(public),
            lan,
        }
    }

    /// Makes the offer on its tunnel, and the same one on the LAN.
    pub fn offer_everywhere(&mut self, sections: &HttpSections, offer: Offer) {
        let is_for_plain_http = match &offer.content {
            Content::Http(http) => http.visitors == Visitors::WithoutTls,
            _ => false,
        };
        for section in &sections.lan {
            if !(is_for_plain_http && section.entrance == Entrance::LanHttps) {
                self.offer(offer.moved_to(section));
            }
        }
        self.offer(offer);
    }

    pub fn offer(&mut self, offer: Offer) {
        // All tunnels meet on the LAN, so only the default one may catch every hostname there.
        let is_lan_http = matches!(offer.entrance(), Entrance::LanHttp | Entrance::LanHttps);
        if is_lan_http
            && offer.host.is_any()
            && offer.section.tunnel != self.settings.default_tunnel()
        {
            return;
        }
        if let Some(fault) = self.missing_lan_path(&offer) {
            self.fault(&offer.by.source, fault);
        }
        self.offers.push(offer);
    }

    /// Why an offer that keeps off its tunnel has no other entrance either.
    fn missing_lan_path(&self, offer: &Offer) -> Option<ServingFault> {
        let is_lan_only = matches!(offer.by.lan, LanWish::LanOnly | LanWish::Nowhere);
        if !is_lan_only || !offer.is_firm() || !offer.entrance().is_public() {
            return None;
        }
        if self.has_own_address(&offer.section) {
            return None;
        }
        if offer.is_stream() {
            return Some(ServingFault::NoStreamOnLan);
        }
        if self.settings.lan.is_none() {
            return Some(ServingFault::LanIsOff);
        }
        None
    }

    fn has_own_address(&self, section: &Section) -> bool {
        let Group::Gateway(gateway) = &section.group else {
            return false;
        };
        let exposures = self.needs.exposures.get(&section.tunnel);
        let mut exposures = exposures.into_iter().flatten();
        exposures.any(|exposure| exposure.needs_proxies && exposure.gateway == *gateway)
    }

    /// For an object whose hostnames cannot be read: those that its group served stay dormant.
    pub fn keep_hostnames_of(&mut self, group: &Group, object: &Source) {
        let served_by = group.to_string();
        self.keep_hostnames_with_record(object, |record| {
            record.annotation(SERVED_BY) == Some(&served_by)
        });
    }

    pub fn keep_hostnames_with_record(
        &mut self,
        object: &Source,
        is_objects: impl Fn(&ObjectMeta) -> bool,
    ) {
        for record in self.snapshot.dns_records.values() {
            if !is_objects(&record.metadata) {
                continue;
            }
            if let Some((_, written)) = record.spec.record.chosen()
                && let Ok(host) = Host::parse(Some(&written.name))
            {
                self.needs.keep_dormant(host, object);
            }
        }
    }

    /// The tunnel that `user` names, or the default one if it names none.
    pub fn named_tunnel(&mut self, user: &Key, named: Option<TunnelName>) -> Result<Key, Fault> {
        let default = self.settings.default_tunnel();
        let tunnel = match named {
            Some(named) => self.inputs().named_tunnel(user, named)?,
            None => default.clone(),
        };
        if tunnel == default {
            self.needs.default_tunnel = true;
        }
        Ok(tunnel)
    }

    /// Gives an Ingress or a Gateway a tunnel of its own.
    pub fn generate_tunnel(&mut self, wanted: GeneratedTunnel) -> Result<Key, Fault> {
        let tunnel = wanted.key.clone();
        let child = tunnel.of(Kind::CloudflareTunnel);
        if !self.inputs().may_generate(&wanted.parent, &child) {
            return Err(ConnectorFault::TunnelNameTaken { tunnel }.into());
        }
        if let Some(fault) = self.inputs().tunnel_fault(&tunnel) {
            self.fault(&wanted.parent, fault.within(&child));
        }
        self.needs.envoy_tunnels.insert(tunnel.clone());
        self.needs.generated_tunnels.push(wanted);
        Ok(tunnel)
    }
}
