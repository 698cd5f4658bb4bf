//! The way between cloudflared and the edge: which protocol it takes, and how it breaks and ends.

use crate::support::*;
use edgepod_lab::sandbox::{self, Packets};
use nix::sys::signal::Signal;

const HOST: &str = "app.example.com";

fn protocols(lab: &Lab) -> (usize, usize) {
    lab.cloudflare().connections_by_protocol()
}

fn udp_condition(lab: &Lab) -> Option<Value> {
    let conditions = lab
        .cluster
        .field("CloudflareTunnel", DEFAULT_TUNNEL, "/status/conditions");
    let mut conditions = items(&conditions).iter();
    conditions
        .find(|condition| condition["type"] == "CarriesUdp")
        .cloned()
}

#[test]
fn with_udp_blocked_the_tunnel_runs_over_http2_until_quic_works_again() {
    let mut lab = lab();
    sandbox::block(lab.stand_in.edge[0].ip(), Packets::Udp);
    lab.start_ready();
    let _app = lab.backend("app");
    lab.publish("app", HOST, "app");
    let load = Load::start(&lab, HOST);
    settles(|| protocols(&lab), (0, 4));
    lab.expect_log("UDP is off");
    let tunnel_is = |condition, outcome| {
        lab.cluster
            .expect("CloudflareTunnel", DEFAULT_TUNNEL, condition, outcome)
    };
    assert_contains(&tunnel_is("CarriesUdp", "False/QuicBlocked"), &["7844"]);
    tunnel_is("Ready", "True/Ready");

    let processes = || lab.process().children("cloudflared").len();
    wait_until("QUIC is tried beside it", || processes() == 2);
    sandbox::unblock();
    settles(|| protocols(&lab), (4, 0));
    settles(processes, 1);
    settles(|| udp_condition(&lab), None);
    load.assert_lossless(&lab);
}

#[test]
fn a_protocol_that_the_user_has_chosen_stays() {
    let mut lab = lab();
    lab.set("TUNNEL_TRANSPORT_PROTOCOL", "http2").start_ready();
    let process = lab.process().children("cloudflared");
    lab.cluster.expect(
        "CloudflareTunnel",
        DEFAULT_TUNNEL,
        "CarriesUdp",
        "False/Http2Chosen",
    );
    sleep(Duration::from_secs(7));
    assert_eq!(protocols(&lab), (0, 4));
    assert_eq!(lab.process().children("cloudflared"), process);
}

/// The longer cut ends while HTTP/2 is being tried. `make e2e` has those of 60 and 300 s.
#[test]
fn soon_after_an_uplink_is_back_the_tunnel_serves_over_quic() {
    let lab = running();
    let _app = lab.backend("app");
    lab.publish("app", HOST, "app");
    for seconds in [5, 25] {
        settles(|| protocols(&lab), (4, 0));
        sandbox::block(lab.stand_in.edge[0].ip(), Packets::All);
        sleep(Duration::from_secs(seconds));
        sandbox::unblock();
        let back = Instant::now();
        lab.expect(HOST, "app");
        let took = back.elapsed();
        println!("after a cut of {seconds} s: {took:?}");
        assert!(took < Duration::from_secs(10), "{seconds} s: {took:?}");
    }
    settles(|| protocols(&lab), (4, 0));
}

#[test]
fn a_request_that_the_edge_sends_after_the_goodbye_is_answered() {
    let mut lab = running();
    let _app = lab.backend("app");
    lab.publish("app", HOST, "app");
    settles(|| protocols(&lab), (4, 0));
    lab.process().signal(Signal::SIGTERM);
    // The stand-in takes at least a second over each goodbye, and the pod has had no request since.
    sleep(Duration::from_millis(900));
    assert_eq!(lab.get(HOST).outcome(), "app");
    assert!(lab.edgepod.as_mut().unwrap().wait().success());
    assert_eq!(protocols(&lab), (0, 0));
}
