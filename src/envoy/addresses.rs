//! The filter that holds a visitor's real address against a route's lists, and answers 403.

use super::condition::{self, extension};
use super::headers::CONNECTING_IP;
use super::proto::number;
use crate::model::Origin;
use crate::model::policy::{AddressList, Demand};
use envoy_types::pb::envoy::config::core::v3::CidrRange;
use envoy_types::pb::envoy::config::rbac::v3::{Action, rbac};
use envoy_types::pb::envoy::extensions::filters::http::rbac::v3::{Rbac, RbacPerRoute};
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::{
    HttpFilter, http_filter::ConfigType,
};
use envoy_types::pb::envoy::extensions::matching::common_inputs::network::v3::DirectSourceIpInput;
use envoy_types::pb::envoy::extensions::matching::input_matchers::ip::v3::Ip;
use envoy_types::pb::google::protobuf::Any;
use envoy_types::pb::xds::r#type::matcher::v3::matcher::matcher_list::{
    Predicate, predicate::single_predicate,
};
use envoy_types::util::pack_any;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use std::collections::HashMap;
use std::sync::Arc;

const FILTER: &str = "addresses";

/// The filter's place in a listener.
pub fn filter() -> HttpFilter {
    HttpFilter {
        name: FILTER.into(),
        config_type: Some(ConfigType::TypedConfig(pack_any(Rbac::default()))),
        disabled: true,
        ..Default::default()
    }
}

/// Demands every list among `demands`, in the `typed_per_filter_config` of a route.
pub fn demand(demands: &[Arc<Demand>], origin: &Origin, filter_configs: &mut HashMap<String, Any>) {
    let mut conditions = Vec::new();
    for demand in demands {
        if let Demand::Addresses(list) = &**demand {
            conditions.extend(conditions_of(list, origin));
        }
    }
    // Envoy takes no conjunction of fewer than two.
    let condition = match conditions.len() {
        0 => return,
        1 => conditions.remove(0),
        _ => condition::all(conditions),
    };
    // The filter refuses a request for which its matcher gives no action.
    let allow = Action {
        name: "allow".into(),
        action: rbac::Action::Allow.into(),
    };
    let rbac = Rbac {
        matcher: Some(condition::only_if(condition, allow)),
        ..Default::default()
    };
    let config = RbacPerRoute { rbac: Some(rbac) };
    filter_configs.insert(FILTER.into(), pack_any(config));
}

/// A missing address is in no range. So even a list that only denies asks for some address.
fn conditions_of(list: &AddressList, origin: &Origin) -> Vec<Predicate> {
    let everywhere = [Ipv4Net::default().into(), Ipv6Net::default().into()];
    let allowed = if list.allow.is_empty() {
        &everywhere[..]
    } else {
        &list.allow
    };
    let mut conditions = vec![is_in(allowed, origin)];
    if !list.deny.is_empty() {
        conditions.push(condition::not(is_in(&list.deny, origin)));
    }
    conditions
}

fn is_in(ranges: &[IpNet], origin: &Origin) -> Predicate {
    let address = if origin.is_fed_by_cloudflared() {
        condition::header(CONNECTING_IP)
    } else {
        extension(DirectSourceIpInput {})
    };
    let ranges = Ip {
        cidr_ranges: ranges.iter().map(cidr_range).collect(),
        stat_prefix: FILTER.into(),
    };
    let is_within = single_predicate::Matcher::CustomMatch(extension(ranges));
    condition::test(address, is_within)
}

fn cidr_range(range: &IpNet) -> CidrRange {
    CidrRange {
        address_prefix: range.network().to_string(),
        prefix_len: number(range.prefix_len().into()),
    }
}
