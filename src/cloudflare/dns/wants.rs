//! What the DnsRecords want, each placed in its zone.

use crate::cloudflare::mark::object_digest;
use crate::model::Fault;
use crate::model::dns::{Desired, Intent, Want, Zone, zone_of};
use crate::model::fault::CloudflareFault;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub struct Placed<'a> {
    pub want: &'a Want,
    /// The digest by which marks name the DnsRecord.
    pub object: String,
    /// The zone's id, or why the want has no zone.
    pub zone: Result<&'a str, Fault>,
    /// The record's name, which is in full unless the token cannot read the zone's name.
    pub name: String,
}

pub struct Wants<'a> {
    pub all: Vec<Placed<'a>>,
    /// Indices into `all`.
    by_object: HashMap<String, usize>,
    /// Indices into `all`.
    by_zone: BTreeMap<&'a str, Vec<usize>>,
    /// The zones that the token sees.
    zones: &'a [Zone],
}

impl<'a> Wants<'a> {
    pub fn place(wants: &'a [Arc<Want>], zones: &'a [Zone]) -> Self {
        let all: Vec<_> = wants.iter().map(|want| Placed::new(want, zones)).collect();
        let mut by_object = HashMap::with_capacity(all.len());
        let mut by_zone: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, placed) in all.iter().enumerate() {
            by_object.insert(placed.object.clone(), index);
            if let Ok(zone) = placed.zone {
                by_zone.entry(zone).or_default().push(index);
            }
        }
        Self {
            all,
            by_object,
            by_zone,
            zones,
        }
    }

    /// The want of the DnsRecord that a mark names.
    pub fn for_object(&self, object: &str) -> Option<&Placed<'a>> {
        let index = *self.by_object.get(object)?;
        Some(&self.all[index])
    }

    pub fn in_zone(&self, zone: &str) -> impl Iterator<Item = &Placed<'a>> {
        let indices = self.by_zone.get(zone).into_iter().flatten();
        indices.map(|index| &self.all[*index])
    }

    /// The zones in which a record is wanted, or in which an object last saw its record.
    pub fn zone_ids(&self) -> impl Iterator<Item = &str> {
        let last_zones = self
            .all
            .iter()
            .filter_map(|placed| placed.want.last_zone.as_deref());
        self.by_zone.keys().copied().chain(last_zones)
    }

    /// Whether the token sees the zone, and so its name.
    pub fn can_read(&self, zone: &str) -> bool {
        self.zone_name(zone).is_some()
    }

    pub fn zone_name(&self, zone: &str) -> Option<&str> {
        let known = self.zones.iter().find(|known| known.id == zone)?;
        Some(&known.name)
    }
}

impl<'a> Placed<'a> {
    fn new(want: &'a Want, zones: &'a [Zone]) -> Self {
        let known_zone = match &want.zone_id {
            Some(id) => zones.iter().find(|zone| zone.id == *id),
            None => zone_of(zones, &want.name),
        };
        let name = match known_zone {
            Some(zone) => zone.qualify(&want.name),
            None => want.name.clone(),
        };
        Self {
            want,
            object: object_digest(&want.key),
            zone: zone_id(want, known_zone).map_err(Fault::from),
            name,
        }
    }
}

/// The record that a want asks for, if it asks for one.
pub fn desired(want: &Want) -> Option<&Desired> {
    match &want.intent {
        Intent::Present(desired) => Some(desired),
        Intent::Hold(_) | Intent::Absent | Intent::Abandon => None,
    }
}

fn zone_id<'a>(want: &'a Want, known_zone: Option<&'a Zone>) -> Result<&'a str, CloudflareFault> {
    let Some(zone) = known_zone else {
        // A token may edit the records of a zone that it cannot list.
        return match &want.zone_id {
            Some(_) if want.name == "@" => Err(CloudflareFault::UnreadableApex),
            Some(id) => Ok(id),
            None => Err(CloudflareFault::NoZoneForRecord {
                name: want.name.clone(),
            }),
        };
    };
    let tunnel_account = desired(want).and_then(|desired| desired.account.as_ref());
    if tunnel_account.is_some_and(|account| *account != zone.account) {
        return Err(CloudflareFault::RecordInOtherAccount {
            zone: zone.name.clone(),
            account: zone.account.clone(),
        });
    }
    Ok(&zone.id)
}
