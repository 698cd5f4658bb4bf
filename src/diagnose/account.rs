//! Whether Cloudflare has what the cluster needs of it: permissions, zones, records and
//! certificates.

use super::row::{Hop, Row};
use crate::cloudflare::Client;
use crate::cloudflare::account::Reach;
use crate::cloudflare::dns::{Record, read_zone};
use crate::cloudflare::probe::{self, Need};
use crate::controller::View;
use crate::model::dns::{Zone, certifies, is_address, tunnel_target, zone_of};
use crate::model::fault::DiagnosisFault;
use crate::model::{Fault, Key, hostname::Host};
use crate::translate::naming::record_key;
use crate::translate::plan::tunnel::TunnelPlan;
use std::collections::{BTreeMap, BTreeSet};

/// Cloudflare as a working API token sees it, and the cluster to compare it with.
pub struct Account<'a> {
    pub client: &'a Client,
    pub reach: &'a Reach,
    pub view: &'a View,
    /// The rows of the hostnames that were asked about.
    pub rows: &'a [Row],
}

impl Account<'_> {
    /// Checks that the token may read what each feature in use needs.
    pub async fn permissions(&self) -> Result<(), Fault> {
        let mut needs = self.needs_of_tunnels()?;
        needs.extend(self.needs_of_hostnames());
        for need in &needs {
            probe::permission(self.client, need)
                .await
                .map_err(|error| error.fault())?;
        }
        Ok(())
    }

    fn needs_of_tunnels(&self) -> Result<BTreeSet<Need<'_>>, Fault> {
        let mut needs = BTreeSet::new();
        for (_, plan) in self.tunnels() {
            let status = plan.object.status.as_ref();
            let recorded = status.and_then(|status| status.memory.account_tag.as_ref());
            let Some(account) = recorded.or(self.reach.accounts.first()) else {
                // The token sees no account, and this fails with the cure for that.
                self.reach.account_for(&[])?;
                continue;
            };
            needs.insert(Need::Tunnels { account });

            let has_routes = plan
                .routes
                .as_ref()
                .is_some_and(|routes| !routes.is_empty());
            if has_routes && let Some(tunnel) = plan.object.id() {
                needs.insert(Need::Routes { account, tunnel });
            }
        }
        Ok(needs)
    }

    fn needs_of_hostnames(&self) -> BTreeSet<Need<'_>> {
        let translation = &self.view.translation;
        let mut needs = BTreeSet::new();
        for host in self.managed_hosts() {
            if let Some(zone) = self.zone(host) {
                needs.insert(Need::Records { zone: &zone.id });
            }
        }
        for plan in translation.balancers.values() {
            if let Ok(host) = Host::parse(Some(&plan.object.spec.hostname))
                && let Some(zone) = self.zone(&host)
            {
                needs.insert(Need::Balancers {
                    account: &zone.account,
                    zone: &zone.id,
                });
            }
        }
        for host in translation
            .access
            .values()
            .flat_map(|plan| plan.hosts.keys())
        {
            if let Some(zone) = self.zone(host) {
                needs.insert(Need::Access {
                    account: &zone.account,
                });
            }
        }
        needs
    }

    /// Checks that each hostname whose DNS edgepod keeps lies in an active zone.
    pub fn zones(&self) -> Result<(), Fault> {
        check_zones(self.rows, &self.reach.zones)
    }

    /// Checks the records at Cloudflare, since what the cluster says of one can be a resync old.
    pub async fn records(&self) -> Result<(), Fault> {
        let mut records_by_zone = BTreeMap::new();
        for row in self.rows.iter().filter(|row| row.dns == Hop::Ok) {
            let Some(zone) = self.zone(&row.hostname) else {
                continue;
            };
            let Some(tunnel) = &row.tunnel else {
                continue;
            };
            let plan = self.view.translation.tunnels.get(tunnel);
            let Some(tunnel_id) = plan.and_then(|plan| plan.object.id()) else {
                continue;
            };
            if !records_by_zone.contains_key(&zone.id) {
                let records = read_zone(self.client, &self.view.owner, &zone.id).await;
                records_by_zone.insert(&zone.id, records.map_err(|error| error.fault())?);
            }
            check_record(&records_by_zone[&zone.id], &row.hostname, tunnel, tunnel_id)?;
        }
        Ok(())
    }

    /// Checks that each hostname too deep for its zone's free certificate has another.
    pub async fn certificates(&self) -> Result<(), Fault> {
        let mut names_by_zone = BTreeMap::new();
        for host in self.managed_hosts() {
            let Some(zone) = self.zone(host) else {
                continue;
            };
            if zone.has_free_certificate_for(host) {
                continue;
            }
            if !names_by_zone.contains_key(&zone.id) {
                match probe::certified_names(self.client, &zone.id).await {
                    Ok(names) => names_by_zone.insert(&zone.id, names),
                    Err(error) => {
                        return Err(DiagnosisFault::too_deep(host, zone, Some(error.fault())));
                    }
                };
            }
            let names = &names_by_zone[&zone.id];
            if !names.iter().any(|name| certifies(name, host)) {
                return Err(DiagnosisFault::too_deep(host, zone, None));
            }
        }
        Ok(())
    }

    /// The tunnels of the rows, or every tunnel if there is no row.
    pub(super) fn tunnels(&self) -> impl Iterator<Item = (&Key, &TunnelPlan)> {
        self.view.translation.tunnels.iter().filter(|(key, _)| {
            self.rows.is_empty()
                || self
                    .rows
                    .iter()
                    .any(|row| row.tunnel.as_ref() == Some(*key))
        })
    }

    fn managed_hosts(&self) -> impl Iterator<Item = &Host> {
        let managed = self.rows.iter().filter(|row| row.has_managed_dns());
        managed.map(|row| &row.hostname)
    }

    fn zone(&self, host: &Host) -> Option<&Zone> {
        zone_of(&self.reach.zones, host.as_str())
    }
}

fn check_zones(rows: &[Row], zones: &[Zone]) -> Result<(), Fault> {
    let has_record = |host: &Host| {
        rows.iter()
            .any(|row| row.hostname == *host && row.dns.is_good())
    };
    for row in rows.iter().filter(|row| row.has_managed_dns()) {
        let host = &row.hostname;
        match zone_of(zones, host.as_str()) {
            Some(zone) if zone.active => {}
            Some(zone) => {
                let zone = zone.name.clone();
                return Err(DiagnosisFault::ZoneNotActive { zone }.into());
            }
            // With `dns.zoneId`, a token that cannot list zones will do.
            None if has_record(host) => {}
            None => return Err(DiagnosisFault::NoZone { host: host.clone() }.into()),
        }
    }
    Ok(())
}

/// Checks that a zone's records lead `host` through Cloudflare's proxy to its tunnel.
fn check_record(
    records: &[Record],
    host: &Host,
    tunnel: &Key,
    tunnel_id: &str,
) -> Result<(), Fault> {
    let found = records
        .iter()
        .find(|record| record.name == host.as_str() && is_address(&record.value.r#type));
    let Some(record) = found else {
        return Err(DiagnosisFault::RecordMissing { host: host.clone() }.into());
    };
    if record.value.content != tunnel_target(tunnel_id) {
        return Err(Fault::from(DiagnosisFault::RecordRepointed {
            host: host.clone(),
            content: record.value.content.clone(),
            tunnel: tunnel.clone(),
        }));
    }
    if !record.value.proxied {
        return Err(Fault::from(DiagnosisFault::NotProxied {
            host: host.clone(),
            record: record_key(tunnel, host),
        }));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(text: &str) -> Host {
        Host::parse(Some(text)).unwrap()
    }

    fn zone(name: &str, active: bool) -> Zone {
        Zone {
            id: name.into(),
            name: name.into(),
            account: "account".into(),
            active,
        }
    }

    /// The reason with which the check of zones fails for one row.
    fn zone_fault(hostname: &str, dns: Hop) -> Option<String> {
        let zones = [zone("example.com", true), zone("example.org", false)];
        let row = Row {
            dns,
            ..Row::blank(&host(hostname), None, &BTreeSet::new())
        };
        let fault = check_zones(&[row], &zones).err()?;
        Some(fault.reason().into())
    }

    fn conflict() -> Hop {
        Hop::broken(Fault::stored("HostnameConflict", "it is already served"))
    }

    #[test]
    fn no_zone_is_asked_for_a_rule_for_every_host() {
        assert_eq!(zone_fault("*", conflict()), None);
    }

    #[test]
    fn a_managed_hostname_needs_an_active_zone() {
        let cases = [
            ("a.example.com", conflict(), None),
            ("a.example.org", Hop::Ok, Some("ZoneNotActive")),
            ("a.example.org", Hop::Unmanaged, None),
            ("a.example.net", conflict(), Some("NoZone")),
            ("*.example.net", conflict(), Some("NoZone")),
            ("a.example.net", Hop::Ok, None),
        ];
        for (hostname, dns, expected) in cases {
            assert_eq!(zone_fault(hostname, dns).as_deref(), expected, "{hostname}");
        }
    }

    #[test]
    fn the_free_certificate_reaches_one_label_down() {
        let cases = [
            ("example.com", true),
            ("a.example.com", true),
            ("*.example.com", true),
            ("a.b.example.com", false),
            ("*.b.example.com", false),
        ];
        for (hostname, expected) in cases {
            let is_covered = zone("example.com", true).has_free_certificate_for(&host(hostname));
            assert_eq!(is_covered, expected, "{hostname}");
        }
    }

    #[test]
    fn a_wildcard_on_a_certificate_stands_for_one_label() {
        let cases = [
            ("a.b.example.com", true),
            ("*.b.example.com", true),
            ("*.example.com", false),
            ("b.example.com", false),
        ];
        for (name, expected) in cases {
            assert_eq!(
                certifies(name, &host("a.b.example.com")),
                expected,
                "{name}"
            );
        }
    }
}
