//! What Envoy starts from: where its admin socket is, where to ask for the rest, and the settings
//! that cannot change while it runs.

use super::proto::{from_ads, private_socket, seconds};
use super::{cluster, matcher, overload, protocol};
use crate::model::pattern::MAX_PROGRAM;
use envoy_types::pb::envoy::config::bootstrap::v3::{
    Admin, Bootstrap, ClusterManager, LayeredRuntime, MemoryAllocatorManager, RuntimeLayer,
    Watchdog, Watchdogs,
    bootstrap::{DeferredStatOptions, DynamicResources, StaticResources},
    runtime_layer::{AdminLayer, LayerSpecifier},
};
use envoy_types::pb::envoy::config::cluster::v3::Cluster;
use envoy_types::pb::envoy::config::core::v3::{
    self as core,
    api_config_source::ApiType,
    grpc_service::{EnvoyGrpc, TargetSpecifier},
};
use envoy_types::pb::envoy::config::metrics::v3::{StatsConfig, StatsMatcher, stats_matcher};
use envoy_types::pb::envoy::r#type::matcher::v3::{
    ListStringMatcher, string_matcher::MatchPattern,
};
use envoy_types::pb::google::protobuf::{Struct, Value, value::Kind};
use prost::Message;
use std::path::Path;

/// The statistic that counts requests in flight, on all listeners.
pub const ACTIVE_REQUESTS: &str = "http.http.downstream_rq_active";
const XDS_CLUSTER: &str = "xds";
const BYTES_RELEASED_PER_SECOND: u64 = 8 << 20;
/// Patterns are measured before Envoy sees them, by a count that is not quite its own.
const MAX_REGEX_PROGRAM: f64 = 10.0 * MAX_PROGRAM as f64;
/// Envoy holds an error page whole, once for each request that gets it.
const MAX_ERROR_PAGE_BYTES: f64 = 1024.0 * 1024.0;

/// The bootstrap as a binary protobuf file. Envoy keeps only the scopes of `statistics`, and
/// stays within its share of `memory` bytes.
pub fn encode(xds_socket: &Path, admin_socket: &Path, statistics: &[&str], memory: u64) -> Vec<u8> {
    let bootstrap = Bootstrap {
        node: Some(core::Node {
            id: "edgepod".into(),
            cluster: "edgepod".into(),
            ..Default::default()
        }),
        admin: Some(Admin {
            address: private_socket(admin_socket),
            ignore_global_conn_limit: true,
            ..Default::default()
        }),
        static_resources: Some(StaticResources {
            clusters: vec![xds_cluster(xds_socket)],
            ..Default::default()
        }),
        dynamic_resources: Some(DynamicResources {
            ads_config: Some(ads_source()),
            cds_config: from_ads(),
            lds_config: from_ads(),
            ..Default::default()
        }),
        layered_runtime: Some(runtime()),
        overload_manager: Some(overload::manager(memory)),
        stats_config: Some(only_these_statistics(statistics)),
        deferred_stat_options: Some(DeferredStatOptions {
            enable_deferred_creation_stats: true,
        }),
        // A thread gets its copy of a cluster only when it has a request for it.
        cluster_manager: Some(ClusterManager {
            enable_deferred_cluster_creation: true,
            ..Default::default()
        }),
        // Each new route table leaves the old one's pages free, and tcmalloc would keep them.
        memory_allocator_manager: Some(MemoryAllocatorManager {
            bytes_to_release: BYTES_RELEASED_PER_SECOND,
            ..Default::default()
        }),
        // The supervisor's probe sees only the main thread. This catches a stuck worker.
        watchdogs: Some(Watchdogs {
            worker_watchdog: Some(Watchdog {
                kill_timeout: seconds(30),
                ..Default::default()
            }),
            main_thread_watchdog: None,
        }),
        ..Default::default()
    };
    bootstrap.encode_to_vec()
}

fn xds_cluster(socket: &Path) -> Cluster {
    let endpoint = cluster::endpoint_at(private_socket(socket));
    Cluster {
        name: XDS_CLUSTER.into(),
        connect_timeout: seconds(5),
        load_assignment: Some(cluster::assignment(XDS_CLUSTER, vec![endpoint])),
        typed_extension_protocol_options: protocol::with_edgepod(),
        ..Default::default()
    }
}

fn ads_source() -> core::ApiConfigSource {
    let target = TargetSpecifier::EnvoyGrpc(EnvoyGrpc {
        cluster_name: XDS_CLUSTER.into(),
        ..Default::default()
    });
    core::ApiConfigSource {
        api_type: ApiType::DeltaGrpc.into(),
        transport_api_version: core::ApiVersion::V3.into(),
        grpc_services: vec![core::GrpcService {
            target_specifier: Some(target),
            ..Default::default()
        }],
        set_node_on_first_message_only: true,
        ..Default::default()
    }
}

fn runtime() -> LayeredRuntime {
    let mut settings = Struct::default();
    for (name, limit) in [
        ("re2.max_program_size.error_level", MAX_REGEX_PROGRAM),
        ("http.async_response_buffer_limit", MAX_ERROR_PAGE_BYTES),
    ] {
        let kind = Some(Kind::NumberValue(limit));
        settings.fields.insert(name.into(), Value { kind });
    }
    let layer = RuntimeLayer {
        name: "edgepod".into(),
        layer_specifier: Some(LayerSpecifier::StaticLayer(settings)),
    };
    // The limits on connections are set through the admin socket, and change while Envoy runs.
    let admin = RuntimeLayer {
        name: "admin".into(),
        layer_specifier: Some(LayerSpecifier::AdminLayer(AdminLayer {})),
    };
    LayeredRuntime {
        layers: vec![layer, admin],
    }
}

/// Statistics are most of what a cluster costs, so only the scopes that are read are kept.
fn only_these_statistics(scopes: &[&str]) -> StatsConfig {
    // With any pattern but a prefix that ends in a dot, Envoy would remember each name that it has
    // turned down.
    let patterns = scopes
        .iter()
        .map(|scope| matcher::pattern(MatchPattern::Prefix(format!("{scope}."))))
        .collect();
    let included = stats_matcher::StatsMatcher::InclusionList(ListStringMatcher { patterns });
    StatsConfig {
        stats_matcher: Some(StatsMatcher {
            stats_matcher: Some(included),
        }),
        ..Default::default()
    }
}
