//! Throughput behind a password, and behind an auth service.

use super::contender::Contender;
use super::samples::Samples;
use super::stage::{self, Stage};
use super::{Bench, LOAD_CONNECTIONS, LOAD_TIME, WARM_UP_TIME, in_turn, wrk};
use edgepod_lab::http::{fetch, get};
use edgepod_lab::settles;
use serde_json::{Value, json};

const ROUNDS: usize = 7;
/// The password is `secret`. Its hash is the cheapest that both know, since only edgepod would
/// remember a slow one's outcome.
const USER: &str = "ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=";
pub const CREDENTIALS: &str = "Basic YW5uOnNlY3JldA==";
/// At this path the backend acts as an auth service.
pub const AUTH_PATH: &str = "/auth";
/// The guards, each on the route of its name.
const GUARDS: [&str; 2] = ["password", "forward-auth"];

impl Bench {
    pub(super) fn guarded_throughput(&mut self) {
        guard_for_edgepod(&self.stage);
        self.stage.traefik_file = Some(guards_for_traefik());
        let mut ways = GUARDS.map(|guard| (guard.to_owned(), Samples::default()));
        for who in in_turn(ROUNDS, Contender::Traefik) {
            self.stage.start_serving(who);
            for (guard, samples) in &mut ways {
                samples.add(who, rate(&self.stage, who, guard));
            }
            self.stage.stop(who);
        }
        self.report.set_slowest("throughput_guarded", ways.into());

        self.stage.traefik_file = None;
        for guard in GUARDS {
            self.stage.lab.cluster.delete("Ingress", guard);
            self.stage.lab.cluster.delete("RoutePolicy", guard);
        }
    }
}

fn rate(stage: &Stage, who: Contender, guard: &str) -> f64 {
    let host = stage::host(guard);
    let as_stranger = || fetch(who.listener(), get(&host, "/"));
    settles(|| stage.lab.runtime.block_on(as_stranger()).status, 401);

    let header = format!("Authorization: {CREDENTIALS}");
    let load = |time| wrk::load_with(&[&header], who.listener(), &host, LOAD_CONNECTIONS, time);
    load(WARM_UP_TIME);
    let load = load(LOAD_TIME);
    assert_eq!(load.failed, 0, "{who:?} failed requests behind {guard}");
    load.rate
}

fn guard_for_edgepod(stage: &Stage) {
    let apply = |object: Value| stage.lab.cluster.try_apply(&object).unwrap();
    apply(json!({"kind": "Secret", "metadata": {"name": "users"}, "stringData": {"auth": USER}}));
    let auth_url = format!("http://{}.default.svc{AUTH_PATH}", stage::route(1));
    let specs = [
        json!({"basicAuth": {"secretRef": {"name": "users"}}}),
        json!({"forwardAuth": {"url": auth_url}}),
    ];
    for (guard, mut spec) in GUARDS.into_iter().zip(specs) {
        stage.add_unlisted_route(guard);
        spec["targetRefs"] = json!([{"kind": "Ingress", "name": guard}]);
        apply(json!({"kind": "RoutePolicy", "metadata": {"name": guard}, "spec": spec}));
    }
}

/// Its routers go before those that Traefik makes of the same Ingresses.
fn guards_for_traefik() -> Value {
    let auth_url = format!("http://{}{AUTH_PATH}", stage::pod(1));
    let middlewares = [
        json!({"basicAuth": {"users": [USER]}}),
        json!({"forwardAuth": {"address": auth_url}}),
    ];
    let servers = json!([{"url": format!("http://{}", stage::pod(0))}]);
    let mut http = json!({"services": {"app": {"loadBalancer": {"servers": servers}}}});
    for (guard, middleware) in GUARDS.into_iter().zip(middlewares) {
        http["middlewares"][guard] = middleware;
        http["routers"][guard] = json!({
            "rule": format!("Host(`{}`)", stage::host(guard)),
            "priority": 1000,
            "middlewares": [guard],
            "service": "app",
        });
    }
    json!({"http": http})
}
