//! Rate limits. There is a bucket for each limit, object and visitor's address.
//!
//! Buckets in a route would be that route's alone, and would be filled by every new route table. So
//! they are in the filter, which knows only the table's distinct limits. A route's metadata names
//! the limits that it has, each with the route's object as its value.

use super::{METADATA, discovered_filter};
use crate::envoy::headers::CONNECTING_IP;
use crate::envoy::proto::{duration, number, per_million, text_value};
use crate::envoy::table::{Frame, Table};
use crate::model::Origin;
use crate::model::policy::{Policy, RateLimit};
use crate::model::route::Rule;
use envoy_types::pb::envoy::config::core::v3::TypedExtensionConfig;
use envoy_types::pb::envoy::config::route::v3::{
    self as envoy, FilterConfig, Route,
    rate_limit::action::{
        ActionSpecifier, MetaData, RemoteAddress, RequestHeaders, meta_data::Source,
    },
};
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::{
    LocalRateLimitDescriptor, rate_limit_descriptor::Entry,
};
use envoy_types::pb::envoy::extensions::filters::http::local_ratelimit::v3::LocalRateLimit;
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::HttpFilter;
use envoy_types::pb::envoy::r#type::metadata::v3::{
    MetadataKey,
    metadata_key::{PathSegment, path_segment::Segment},
};
use envoy_types::pb::envoy::r#type::v3::TokenBucket;
use envoy_types::pb::google::protobuf::Any;
use envoy_types::util::pack_any;
use std::collections::BTreeSet;
use std::time::Duration;

/// A table's limits share this many buckets evenly. The one that was used longest ago makes room.
const BUCKETS: usize = 20_000;
const FEWEST_BUCKETS_OF_A_LIMIT: usize = 100;
/// Envoy takes no shorter period. It fills a bucket evenly, so only the ratio matters.
const SHORTEST_PERIOD: Duration = Duration::from_millis(50);
/// Envoy's action for the peer's address has this key and no other.
const ADDRESS_KEY: &str = "remote_address";
const EVERY_REQUEST: u32 = 1_000_000;

pub fn name(table_name: &str) -> String {
    format!("rate_limit {table_name}")
}

pub fn filter(table_name: &str) -> HttpFilter {
    discovered_filter::<LocalRateLimit>(name(table_name))
}

pub fn limits<'a>(table: &'a Table) -> BTreeSet<&'a RateLimit> {
    let policies = table.policies();
    policies.flat_map(|policy| &policy.rate_limits).collect()
}

pub fn settings(
    name: &str,
    limits: &BTreeSet<&RateLimit>,
    origin: &Origin,
) -> TypedExtensionConfig {
    let buckets_of_a_limit = (BUCKETS / limits.len().max(1)).max(FEWEST_BUCKETS_OF_A_LIMIT);
    let mut settings = LocalRateLimit {
        stat_prefix: "rate_limit".into(),
        filter_enabled: per_million(EVERY_REQUEST),
        filter_enforced: per_million(EVERY_REQUEST),
        max_dynamic_descriptors: number(buckets_of_a_limit as u32),
        enable_retry_after_header: true,
        ..Default::default()
    };
    for limit in limits {
        settings.descriptors.push(buckets(limit));
        settings.rate_limits.push(choice_of_bucket(limit, origin));
    }
    TypedExtensionConfig {
        name: name.into(),
        typed_config: Some(pack_any(settings)),
    }
}

pub(super) fn apply(rule: &Rule, policy: &Policy, route: &mut Route, frame: &Frame) {
    if policy.rate_limits.is_empty() {
        return;
    }
    let namespaces = &mut route.metadata.get_or_insert_default().filter_metadata;
    let fields = &mut namespaces.entry(METADATA.into()).or_default().fields;
    for limit in &policy.rate_limits {
        fields.insert(key(limit), text_value(rule.source.to_string()));
    }
    let turned_on = pack_any(FilterConfig {
        config: Some(Any::default()),
        ..Default::default()
    });
    let filters = &mut route.typed_per_filter_config;
    filters.insert(name(&frame.table_name), turned_on);
}

fn key(limit: &RateLimit) -> String {
    let RateLimit {
        requests,
        period,
        burst,
    } = limit;
    format!("{requests} in {period:?}, {burst} at once")
}

/// An entry with no value has a bucket for each value that requests bring.
fn buckets(limit: &RateLimit) -> LocalRateLimitDescriptor {
    let entries = [key(limit), ADDRESS_KEY.into()].map(|key| Entry {
        key,
        value: String::new(),
    });
    LocalRateLimitDescriptor {
        entries: entries.into(),
        token_bucket: Some(bucket(limit)),
        ..Default::default()
    }
}

fn bucket(limit: &RateLimit) -> TokenBucket {
    let period = limit.period.max(Duration::from_millis(1));
    let periods = SHORTEST_PERIOD.as_nanos().div_ceil(period.as_nanos()) as u32;
    TokenBucket {
        max_tokens: limit.burst.max(1),
        tokens_per_fill: number(limit.requests.max(1).saturating_mul(periods)),
        fill_interval: duration(period * periods),
    }
}

/// It chooses none for a route that lacks the limit.
fn choice_of_bucket(limit: &RateLimit, origin: &Origin) -> envoy::RateLimit {
    let object = ActionSpecifier::Metadata(MetaData {
        descriptor_key: key(limit),
        metadata_key: Some(MetadataKey {
            key: METADATA.into(),
            path: vec![PathSegment {
                segment: Some(Segment::Key(key(limit))),
            }],
        }),
        source: Source::RouteEntry.into(),
        ..Default::default()
    });
    let address = if origin.is_fed_by_cloudflared() {
        ActionSpecifier::RequestHeaders(RequestHeaders {
            header_name: CONNECTING_IP.into(),
            descriptor_key: ADDRESS_KEY.into(),
            ..Default::default()
        })
    } else {
        ActionSpecifier::RemoteAddress(RemoteAddress {})
    };
    let actions = [object, address].map(|specifier| envoy::rate_limit::Action {
        action_specifier: Some(specifier),
    });
    envoy::RateLimit {
        actions: actions.into(),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_period_is_stretched_and_keeps_its_rate() {
        for (requests, milliseconds, expected) in [
            (10, 1000, (10, 1000)),
            (1, 50, (1, 50)),
            (2, 20, (6, 60)),
            (u32::MAX, 0, (u32::MAX, 50)),
        ] {
            let bucket = bucket(&RateLimit {
                requests,
                period: Duration::from_millis(milliseconds),
                burst: 1,
            });
            assert_eq!(bucket.tokens_per_fill, number(expected.0));
            let period = Duration::from_millis(expected.1);
            assert_eq!(bucket.fill_interval, duration(period));
        }
    }
}
