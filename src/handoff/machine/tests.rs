use super::*;
use LocalConnector::{Absent, Connected, Unconnected};

/// A wanted tunnel whose proxies are proven, and to which the edge pod is still connected.
fn proven_tunnel() -> TunnelObservation {
    TunnelObservation {
        key: Key::new("a", "b"),
        wanted: true,
        proven: Ok(()),
        lost: false,
        is_served: false,
        awaits_uplink: false,
        was_connected: false,
        connectors: Vec::new(),
        obstacle: None,
        local_connector: Connected,
    }
}

fn with_connector(local_connector: LocalConnector) -> TunnelObservation {
    TunnelObservation {
        local_connector,
        ..proven_tunnel()
    }
}

fn observe(now: i64, healthy_seconds: u64, tunnel: TunnelObservation) -> Observation {
    Observation {
        auto: true,
        network_healthy_for: Some(Duration::from_secs(healthy_seconds)),
        settle: Duration::from_secs(10),
        controller_available: true,
        tunnels: vec![tunnel],
        now: 1_000_000 + now,
    }
}

#[test]
fn each_fall_back_doubles_the_wait() {
    let mut state = next(&Handoff::default(), &observe(0, 9, proven_tunnel()));
    assert_eq!(state.phase, Phase::WaitingForNetwork);

    for (start, wait) in [(1, 20), (100, 40), (200, 80)] {
        let unproven = TunnelObservation {
            proven: Err("to start".into()),
            ..proven_tunnel()
        };
        let lost = TunnelObservation {
            lost: true,
            ..with_connector(Absent)
        };
        for (now, tunnel, expected) in [
            (start, proven_tunnel(), Phase::Proving),
            (start, unproven, Phase::Proving),
            (start, proven_tunnel(), Phase::Draining),
            (start, with_connector(Absent), Phase::HandedOff),
            (start, lost, Phase::FallingBack),
            (start, with_connector(Unconnected), Phase::FallingBack),
            (start, proven_tunnel(), Phase::FallenBack),
            (start + wait - 1, proven_tunnel(), Phase::FallenBack),
        ] {
            state = next(&state, &observe(now, 999, tunnel));
            assert_eq!(state.phase, expected, "at {now}");
        }
    }
}

#[test]
fn proxies_outlast_an_outage_of_the_uplink() {
    let lost = |awaits_uplink, local_connector| TunnelObservation {
        lost: true,
        awaits_uplink,
        ..with_connector(local_connector)
    };
    let served = |local_connector| TunnelObservation {
        is_served: true,
        ..with_connector(local_connector)
    };
    let mut state = Handoff::default();
    for (tunnel, expected) in [
        (served(Connected), Phase::Proving),
        (served(Absent), Phase::HandedOff),
        (lost(true, Absent), Phase::HandedOff),
        // With no standby, nothing says at first that the uplink is the cause.
        (lost(false, Absent), Phase::FallingBack),
        (lost(true, Connected), Phase::FallingBack),
        (served(Connected), Phase::Proving),
        (served(Absent), Phase::HandedOff),
    ] {
        state = next(&state, &observe(0, 999, tunnel));
        assert_eq!(state.phase, expected);
        assert_eq!(state.tunnels.len(), 1, "the proxies are kept");
    }
}

#[test]
fn a_tunnel_that_needs_the_node_stays_in_the_edge_pod() {
    let tunnel = TunnelObservation {
        obstacle: Some(Obstacle::NeedsNode),
        ..proven_tunnel()
    };
    let state = next(&Handoff::default(), &observe(0, 999, tunnel));
    assert!(state.tunnels.is_empty());
    assert!(
        state
            .waiting_for
            .contains("a/b to have no rule that leads to the node")
    );
}

#[test]
fn draining_the_last_node_returns_the_traffic_with_no_fall_back() {
    let mut state = Handoff::default();
    for (obstacle, local_connector, expected) in [
        (None, Connected, Phase::Proving),
        (None, Absent, Phase::HandedOff),
        (Some(Obstacle::NoNode), Absent, Phase::Returning),
        (Some(Obstacle::NoNode), Connected, Phase::WaitingForNetwork),
        (None, Connected, Phase::Proving),
    ] {
        let tunnel = TunnelObservation {
            obstacle,
            ..with_connector(local_connector)
        };
        state = next(&state, &observe(0, 999, tunnel));
        assert_eq!(state.phase, expected);
        assert_eq!(state.fall_backs, 0);
    }
}

fn random_tunnel(random: &mut fastrand::Rng) -> TunnelObservation {
    TunnelObservation {
        wanted: random.u8(..8) > 0,
        lost: random.u8(..8) == 0,
        is_served: random.u8(..4) == 0,
        awaits_uplink: random.u8(..8) == 0,
        was_connected: random.bool(),
        proven: if random.bool() {
            Ok(())
        } else {
            Err(String::new())
        },
        local_connector: random.choice([Absent, Unconnected, Connected]).unwrap(),
        ..proven_tunnel()
    }
}

#[test]
fn in_any_history_someone_serves() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut state = Handoff::default();
    let mut hand_offs = 0;
    for step in 0..20_000 {
        let observed = observe(step * 100, random.u64(..2000), random_tunnel(&mut random));
        let tunnel = &observed.tunnels[0];
        let before = state.stage(&tunnel.key);
        state = next(&state, &observed);
        let after = state.stage(&tunnel.key);

        if before.is_some() && after.is_none() {
            assert_eq!(
                tunnel.local_connector, Connected,
                "the proxies went before the edge pod was connected"
            );
        }
        if before != Some(Stage::Proxy) && after == Some(Stage::Proxy) {
            assert!(
                tunnel.proven.is_ok(),
                "the edge pod left before the proxies were proven"
            );
            hand_offs += 1;
        }
    }
    assert!(hand_offs > 100);
}
