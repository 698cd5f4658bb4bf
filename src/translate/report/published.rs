//! What is served on the tunnels, as `edgepod status` and `doctor` show it.

use crate::model::hostname::Host;
use crate::model::upstream::ServicePort;
use crate::model::{Key, Source};
use crate::translate::guard::HostTable;
use crate::translate::guard::protection::{Closed, Protection};
use crate::translate::own::entry::Standing;
use crate::translate::read::offer::{Content, Offer};

/// One object's part in one hostname of a tunnel.
#[derive(Clone, PartialEq)]
pub struct Published {
    pub host: Host,
    pub tunnel: Key,
    pub source: Source,
    /// Where it leads, if it is a stream.
    pub streams: Vec<ServicePort>,
    /// It only keeps the hostname until a route asks for it.
    pub is_placeholder: bool,
    /// It is kept off the tunnel.
    pub is_lan_only: bool,
    pub login: Login,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Login {
    NotAsked,
    InForce,
    Awaited,
}

pub fn published(table: &HostTable) -> Vec<Published> {
    let mut published = Vec::new();
    for way in table
        .ways
        .iter()
        .filter(|way| way.section.entrance.is_public())
    {
        for part in &way.parts {
            // A wildcard that is served as itself is shown once, under its own name. One that is
            // not still answers at the hostnames that inherit it, and is shown there.
            if !way.is_inherited(part) || part.placed.conflict().is_some() {
                published.push(part_in(&way.host, &part.placed.offer, &part.protection));
            }
        }
    }
    for placed in table.entries.values().flat_map(|entry| &entry.offers) {
        let offer = &placed.offer;
        if matches!(placed.standing, Standing::Outranked) && offer.entrance().is_public() {
            published.push(part_in(&offer.host, offer, &Protection::Open));
        }
    }
    published
}

fn part_in(host: &Host, offer: &Offer, protection: &Protection) -> Published {
    let streams = match &offer.content {
        Content::Stream(chain) if !protection.is_closed() => chain
            .upstreams()
            .map(|upstream| upstream.target.clone())
            .collect(),
        _ => Vec::new(),
    };
    Published {
        host: host.clone(),
        tunnel: offer.section.tunnel.clone(),
        source: offer.by.source.clone(),
        streams,
        is_placeholder: !offer.is_firm(),
        is_lan_only: !offer.by.lan.allows(offer.entrance()),
        login: match protection {
            _ if offer.is_placeholder() => Login::NotAsked,
            Protection::Open
            | Protection::Closed(
                Closed::Elsewhere | Closed::GuardNotHonoured | Closed::NoCertificateHere,
            ) => Login::NotAsked,
            Protection::Login(_) => Login::InForce,
            Protection::Closed(Closed::AwaitingLogin | Closed::NoLoginHere)
            | Protection::ClosedAt(..) => Login::Awaited,
        },
    }
}
