//! Encodes route tables one virtual host at a time, and only the hosts that have changed.
//!
//! Protobuf reads two messages in a row as one, with their lists joined. So each host is encoded as a
//! table of its own. A whole table is the bytes of its hosts, followed by the bytes of its settings.
//! This also saves memory, because a whole table is never built as a message.

use super::shared::Sharing;
use super::table::{Frame, Table, VirtualHost};
use super::{Machine, hoarding, route, tally, uploads};
use crate::model::fingerprint;
use crate::model::hostname::Host;
use envoy_types::pb::envoy::config::route::v3::RouteConfiguration;
use envoy_types::pb::google::protobuf::Any;
use foldhash::HashMap;
use prost::{Message, Name};
use std::collections::HashSet;
use std::sync::Arc;

/// A host, and the fingerprint of all that it is encoded from.
pub type Version = (Host, u64);

/// The virtual hosts of all tables of one configuration.
pub type EncodedHosts = HashMap<Version, Arc<[u8]>>;

pub struct Encoder<'a> {
    pub machine: &'a Machine,
    pub sharing: &'a Sharing,
    /// The clusters that have a twin for uploads.
    pub twinned: &'a HashSet<String>,
    pub previous: &'a EncodedHosts,
    pub encoded: &'a mut EncodedHosts,
}

impl Encoder<'_> {
    /// Encodes the host, unless the previous configuration has this version of it.
    ///
    /// `has_twins` says of each of the host's backends whether its cluster has a twin.
    pub fn add(
        &mut self,
        frame: &Frame,
        host: &Host,
        served: &VirtualHost,
        has_twins: &[bool],
    ) -> Version {
        let rules = served.routes.iter().map(|route| &route.rule);
        let are_shared: Vec<bool> = rules
            .map(|rule| self.sharing.shared_backend(rule).is_some())
            .collect();
        let inputs = (frame, served, are_shared, has_twins);
        let version = (host.clone(), fingerprint(&inputs));

        let bytes = match self.previous.get(&version) {
            Some(bytes) => bytes.clone(),
            None => self.encode_host(frame, host, served).into(),
        };
        self.encoded.insert(version.clone(), bytes);
        version
    }

    /// `hosts` are what `add` has returned for the table's hosts.
    pub fn join(&self, table: &Table, hosts: &[Version]) -> Any {
        let rest = self.finish(route::without_served_hosts(table), &table.frame);
        let mut parts: Vec<&[u8]> = hosts.iter().map(|host| &*self.encoded[host]).collect();
        parts.push(&rest);
        Any {
            type_url: RouteConfiguration::type_url(),
            value: parts.concat(),
        }
    }

    fn encode_host(&self, frame: &Frame, host: &Host, served: &VirtualHost) -> Vec<u8> {
        let alone = RouteConfiguration {
            virtual_hosts: vec![route::served_host(host, served, frame, self.sharing)],
            ..Default::default()
        };
        self.finish(alone, frame)
    }

    fn finish(&self, mut part: RouteConfiguration, frame: &Frame) -> Vec<u8> {
        uploads::add_routes(&mut part, self.twinned);
        hoarding::limit_requests(&mut part, frame.origin, self.machine);
        if self.machine.tally_pipe.is_some() {
            tally::name_hosts(&mut part);
        }
        part.encode_to_vec()
    }
}
