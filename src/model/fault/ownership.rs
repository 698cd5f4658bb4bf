//! Why an object does not get a hostname, or its DNS record.

use crate::model::hostname::Host;
use crate::model::source::{Key, Source};

#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum OwnershipFault {
    #[strum(serialize = "HostnameConflict")]
    #[error("{host} belongs to {by}, which had it first; remove it there, or use another hostname")]
    Taken { host: Host, by: Source },

    #[strum(serialize = "HostnameConflict")]
    #[error(
        "{host} is served by {by} on another listener, and a tunnel leads a hostname to only one, \
         HTTP first; remove it there, or use another hostname"
    )]
    OnAnotherListener { host: Host, by: Source },

    #[strum(serialize = "HostnameConflict")]
    #[error(
        "{host} belongs to {by}, and namespaces may not share a hostname here; use another \
         hostname, or set --share-hosts (chart: ingressClass.shareHosts)"
    )]
    NotShared { host: Host, by: Source },

    #[strum(serialize = "HostnameConflict")]
    #[error(
        "a hand-written rule of CloudflareTunnel {tunnel} takes every request for {host}; remove \
         that rule, or use another hostname"
    )]
    UnderHandWrittenRule { host: Host, tunnel: Key },

    #[strum(serialize = "HostnameConflict")]
    #[error(
        "{host} already leads to tunnel {tunnel}, for {by}; remove it there, or use another hostname"
    )]
    LeadsElsewhere { host: Host, tunnel: Key, by: Source },

    #[strum(serialize = "HostnameConflict")]
    #[error(
        "{host} is skipped: DnsRecord {record}, which this tunnel does not own, has its name; \
         delete that one"
    )]
    RecordTaken { host: Host, record: Key },

    #[strum(serialize = "DnsConflict")]
    #[error("{host} is skipped: its entries disagree about dns; make them the same")]
    RecordsDisagree { host: Host },

    #[error(
        "{host} is skipped: it lies outside zone {zone}; correct dns.zoneId, or set \
         dns.discoverZones in its place"
    )]
    OutsideZone { host: Host, zone: String },
}

impl OwnershipFault {
    pub fn host(&self) -> &Host {
        match self {
            Self::Taken { host, .. }
            | Self::OnAnotherListener { host, .. }
            | Self::NotShared { host, .. }
            | Self::UnderHandWrittenRule { host, .. }
            | Self::LeadsElsewhere { host, .. }
            | Self::RecordTaken { host, .. }
            | Self::RecordsDisagree { host }
            | Self::OutsideZone { host, .. } => host,
        }
    }
}
