//! All that follows from one snapshot.

use super::certificates::Reference;
use super::plan::access::AccessPlan;
use super::plan::balancer::BalancerPlan;
use super::plan::cloudflared::CloudflaredPlan;
use super::plan::tunnel::TunnelPlan;
use super::read::mesh::MeshPlan;
use super::report::published::Published;
use super::serve::lan;
use super::write::Write;
use crate::model::dns::Want;
use crate::model::{Fault, Key, Model, Source};
use foldhash::HashSet;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Clone, Default, PartialEq)]
pub struct Translation {
    pub model: Model,
    pub tunnels: BTreeMap<Key, TunnelPlan>,
    pub cloudflareds: BTreeMap<Key, CloudflaredPlan>,
    pub balancers: BTreeMap<Key, BalancerPlan>,
    pub access: BTreeMap<Key, AccessPlan>,
    /// One for each DnsRecord that exists.
    pub records: Vec<Arc<Want>>,
    /// One for each DnsRecord that is about to.
    pub future_records: Vec<Arc<Want>>,
    pub writes: Vec<Arc<Write>>,
    /// For each generated object that is being deleted and is wanted again, what makes the next.
    pub successors: BTreeMap<Source, Write>,
    /// Each object's part in each public hostname.
    pub published: Vec<Published>,
    /// The Services that follow each of another controller's Ingresses.
    pub followers: BTreeMap<Key, Vec<Key>>,
    /// Each becomes an Event.
    pub faults: BTreeSet<(Source, Fault)>,
    /// The node that the rescue path's SSH leads to.
    pub ssh_node: Option<String>,
    /// What the leader needs to keep edgepod in a Consul mesh, if it is to be in one.
    pub mesh: Option<MeshPlan>,
    /// The names that must be looked up for backends.
    pub external_names: BTreeSet<String>,
    /// The Services that were looked for as backends, whether or not they exist.
    pub followed: Arc<HashSet<Key>>,
    /// The objects that must be read for certificates.
    pub references: BTreeSet<Reference>,
}

impl Translation {
    /// Gives the lists an order that does not depend on how the cluster was divided into parts. Only
    /// the writes keep theirs.
    pub(super) fn sort(&mut self) {
        let plans = self.tunnels.values_mut();
        let of_proxies = plans.flat_map(|plan| plan.proxy.listeners.values_mut());
        for listener in self.model.listeners.values_mut().chain(of_proxies) {
            let routes = &mut listener.routes;
            routes.sort_by(|a, b| (&a.rule.source, &a.host).cmp(&(&b.rule.source, &b.host)));
        }
        if let Some(https) = self.model.listeners.get_mut(lan::HTTPS) {
            let chains = &mut https.chains;
            chains.sort_by(|a, b| a.server_name.cmp(&b.server_name));
        }
        self.records.sort_by(|a, b| a.key.cmp(&b.key));
        self.future_records.sort_by(|a, b| a.name.cmp(&b.name));
        self.published
            .sort_by(|a, b| (&a.host, &a.tunnel, &a.source).cmp(&(&b.host, &b.tunnel, &b.source)));
    }
}
