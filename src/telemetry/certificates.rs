//! When each certificate that the pod shows to a client or a backend began, and when it ends.

use crate::model::Model;
use prometheus_client::metrics::{family::Family, gauge::Gauge};
use prometheus_client::registry::{Registry, Unit};
use std::ops::Range;

/// Past this many, those that end last are left out.
const MAX_LISTED: usize = 200;

pub fn register(registry: &mut Registry, model: &Model) {
    let with_key = model
        .certificates
        .iter()
        .filter(|(_, held)| held.key.is_some());
    let mut lives: Vec<(&String, Range<i64>)> = with_key
        .filter_map(|(name, held)| Some((name, validity(&held.pem)?)))
        .collect();
    lives.sort_by_key(|(_, life)| life.end);

    let starts = Family::<_, Gauge>::default();
    let ends = Family::<_, Gauge>::default();
    for (name, life) in lives.into_iter().take(MAX_LISTED) {
        let labels = [("certificate", name.clone())];
        starts.get_or_create(&labels).set(life.start);
        ends.get_or_create(&labels).set(life.end);
    }
    let help = "When a certificate became valid";
    registry.register_with_unit("certificate_start_timestamp", help, Unit::Seconds, starts);
    let help = "When a certificate ends";
    registry.register_with_unit("certificate_expiry_timestamp", help, Unit::Seconds, ends);
}

/// That of the first certificate of a chain, in Unix seconds.
fn validity(chain: &str) -> Option<Range<i64>> {
    let (_, first) = x509_parser::pem::parse_x509_pem(chain.as_bytes()).ok()?;
    let certificate = first.parse_x509().ok()?;
    let validity = certificate.validity();
    Some(validity.not_before.timestamp()..validity.not_after.timestamp())
}
