//! What Envoy gives up as its heap fills, from the cheapest to the dearest.
//!
//! This is the last defence. `dataplane::admission` turns connections away well before it. Only LAN
//! clients speak HTTP/2, so the steps that concern HTTP/2 spare the tunnel.

use super::proto::{duration, seconds};
use envoy_types::pb::envoy::config::overload::v3::{
    BufferFactoryConfig, LoadShedPoint, OverloadAction, OverloadManager, ResourceMonitor,
    ScaleTimersOverloadActionConfig, ScaledTrigger, ThresholdTrigger, Trigger,
    resource_monitor::ConfigType,
    scale_timers_overload_action_config::{ScaleTimer, TimerType, scale_timer::OverloadAdjust},
    trigger::TriggerOneof,
};
use envoy_types::pb::envoy::extensions::resource_monitors::{
    downstream_connections::v3::DownstreamConnectionsConfig, fixed_heap::v3::FixedHeapConfig,
};
use envoy_types::pb::google::protobuf::Any;
use envoy_types::util::pack_any;
use std::time::Duration;

/// The rest of the pod's memory is for cloudflared, edgepod and the kernel's buffers.
const HEAP_PERCENT: u64 = 60;
const HEAP: &str = "envoy.resource_monitors.fixed_heap";
const CONNECTIONS: &str = "envoy.resource_monitors.global_downstream_max_connections";
const REFRESH: Duration = Duration::from_millis(250);
/// An HTTP/2 stream that holds less than 64 KiB is never reset.
const SMALLEST_HOARD_LOG2: u32 = 16;

/// `memory` is how many bytes the whole pod may use.
pub fn manager(memory: u64) -> OverloadManager {
    let heap = FixedHeapConfig {
        max_heap_size_bytes: memory / 100 * HEAP_PERCENT,
        ..Default::default()
    };
    // Each listener has its own limit. With none stated for all, Envoy warns at every start.
    let connections = DownstreamConnectionsConfig {
        max_active_downstream_connections: i64::MAX,
    };
    let reduce_timeouts = OverloadAction {
        typed_config: Some(pack_any(timers_to_shorten())),
        ..action("reduce_timeouts", between(0.6, 0.85))
    };
    OverloadManager {
        refresh_interval: duration(REFRESH),
        resource_monitors: vec![
            monitor(HEAP, pack_any(heap)),
            monitor(CONNECTIONS, pack_any(connections)),
        ],
        actions: vec![
            reduce_timeouts,
            action("reset_high_memory_stream", between(0.6, 0.85)),
            action("stop_accepting_requests", above(0.95)),
        ],
        loadshed_points: vec![
            shed_at("http2_server_go_away_on_dispatch", above(0.8)),
            shed_at("tcp_listener_accept", above(0.98)),
        ],
        buffer_factory_config: Some(BufferFactoryConfig {
            minimum_account_to_track_power_of_two: SMALLEST_HOARD_LOG2,
        }),
    }
}

/// Neither runs while a request does.
fn timers_to_shorten() -> ScaleTimersOverloadActionConfig {
    let timers = [
        TimerType::HttpDownstreamConnectionIdle,
        TimerType::TransportSocketConnect,
    ];
    let shortened = timers.map(|timer| ScaleTimer {
        timer: timer.into(),
        overload_adjust: seconds(2).map(OverloadAdjust::MinTimeout),
    });
    ScaleTimersOverloadActionConfig {
        timer_scale_factors: shortened.into(),
    }
}

fn monitor(name: &str, settings: Any) -> ResourceMonitor {
    ResourceMonitor {
        name: name.into(),
        config_type: Some(ConfigType::TypedConfig(settings)),
    }
}

fn action(name: &str, trigger: Trigger) -> OverloadAction {
    OverloadAction {
        name: format!("envoy.overload_actions.{name}"),
        triggers: vec![trigger],
        typed_config: None,
    }
}

fn shed_at(point: &str, trigger: Trigger) -> LoadShedPoint {
    LoadShedPoint {
        name: format!("envoy.load_shed_points.{point}"),
        triggers: vec![trigger],
    }
}

fn above(share: f64) -> Trigger {
    on_heap(TriggerOneof::Threshold(ThresholdTrigger { value: share }))
}

/// It begins at the first share of the heap, and has its full effect at the second.
fn between(scaling_threshold: f64, saturation_threshold: f64) -> Trigger {
    on_heap(TriggerOneof::Scaled(ScaledTrigger {
        scaling_threshold,
        saturation_threshold,
    }))
}

fn on_heap(when: TriggerOneof) -> Trigger {
    Trigger {
        name: HEAP.into(),
        trigger_oneof: Some(when),
    }
}
