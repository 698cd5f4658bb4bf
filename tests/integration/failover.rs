//! Endpoints that Kubernetes still lists as ready, though they are dead.

use crate::support::*;
use edgepod_lab::echo::Echo;
use edgepod_lab::http::{Reply, fetch, full, get, pipe};
use edgepod_lab::sandbox::{cut_power, restore_power};
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

const HOST: &str = "app.example.com";
/// This is longer than an endpoint may be silent.
const PAUSE: Duration = Duration::from_secs(10);
const UPLOAD: usize = 40 << 20;

fn three_endpoints(lab: &Lab) -> [Echo; 3] {
    let endpoints = ["a", "b", "c"].map(|name| lab.echo(name));
    lab.service("app", endpoints[0].server.address);
    lab.endpoints(
        "app",
        &endpoints
            .each_ref()
            .map(|echo| (echo.server.address, "ready")),
    );
    lab.put(ingress("app", HOST, "app"));
    settles(|| outcomes(lab), "a b c");
    endpoints
}

/// The distinct outcomes of many requests that are sent at once.
fn outcomes(lab: &Lab) -> String {
    let requests = (0..60).map(|_| fetch(lab.stand_in.visitors, get(HOST, "/")));
    let replies = lab.runtime.block_on(futures::future::join_all(requests));
    let distinct: BTreeSet<_> = replies.iter().map(Reply::outcome).collect();
    Vec::from_iter(distinct).join(" ")
}

#[test]
fn no_request_fails_while_one_endpoint_accepts_connections() {
    let lab = running();
    let [a, b, c] = three_endpoints(&lab);
    let address = a.server.address;
    drop((a, b));
    sleep(Duration::from_millis(500));
    for _ in 0..5 {
        assert_eq!(outcomes(&lab), "c");
    }

    drop(c);
    settles(|| outcomes(&lab), "503");
    let _again = Echo::start(lab.runtime.handle(), "again", address, None);
    settles(|| lab.get(HOST).outcome(), "again");
}

#[test]
fn an_endpoint_whose_machine_vanishes_is_set_aside_and_later_let_back() {
    let lab = running();
    let [a, _b, _c] = three_endpoints(&lab);
    cut_power(a.server.address.ip());
    let cut = Instant::now();
    assert_eq!(
        outcomes(&lab),
        "b c",
        "requests on its open connections end, and are sent elsewhere"
    );
    assert!(
        cut.elapsed() < Duration::from_secs(15),
        "{:?}",
        cut.elapsed()
    );

    let started = Instant::now();
    assert_eq!(outcomes(&lab), "b c");
    assert!(
        started.elapsed() < Duration::from_millis(1500),
        "a request waited for the dead endpoint"
    );

    restore_power();
    settles(|| outcomes(&lab), "a b c");
}

#[test]
fn a_slow_answer_and_a_slow_upload_are_not_taken_for_death() {
    let lab = running();
    let _endpoints = three_endpoints(&lab);
    let long_poll = get(HOST, &format!("/?delay_ms={}", PAUSE.as_millis()));
    let long_poll = lab.runtime.spawn(fetch(lab.stand_in.visitors, long_poll));
    let (slow_sender, slow_body) = pipe();
    let slow_upload = http::Request::post("/")
        .header("host", HOST)
        .body(slow_body);
    let slow_upload = lab
        .runtime
        .spawn(fetch(lab.stand_in.visitors, slow_upload.unwrap()));
    slow_sender.blocking_send("early".into()).unwrap();
    assert_eq!(lab.runtime.block_on(long_poll).unwrap().status, 200);
    slow_sender.blocking_send("late".into()).unwrap();
    drop(slow_sender);
    assert_eq!(
        lab.runtime.block_on(slow_upload).unwrap().json()["bodyBytes"],
        9
    );
    assert!(!lab.process().log().contains("set aside"));
}

/// An app that leaves each upload unread for a while. It answers any other request at once.
fn slow_disk(address: &str) -> std::net::SocketAddr {
    let listener = std::net::TcpListener::bind(address).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            std::thread::spawn(move || {
                let mut method = [0; 3];
                stream.read_exact(&mut method).unwrap();
                if &method == b"PUT" {
                    sleep(PAUSE);
                    stream.read_exact(&mut vec![0; UPLOAD]).unwrap();
                }
                let answer =
                    "HTTP/1.1 201 Created\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
                stream.write_all(answer.as_bytes()).unwrap();
                std::io::copy(&mut stream, &mut std::io::sink()).ok();
            });
        }
    });
    address
}

#[test]
fn an_app_may_pause_in_reading_an_upload_however_many_endpoints_it_has() {
    let lab = running();
    let disks = ["192.0.2.50:8080", "192.0.2.51:8080"].map(slow_disk);
    let mut uploads = Vec::new();
    for (name, endpoints) in [("one", &disks[..1]), ("two", &disks[..])] {
        let host = format!("{name}.example.com");
        lab.service(name, disks[0]);
        let ready: Vec<_> = endpoints.iter().map(|disk| (*disk, "ready")).collect();
        lab.endpoints(name, &ready);
        lab.put(ingress(name, &host, name));
        lab.expect(&host, "201");

        let (sender, in_chunks) = pipe();
        for body in [full(vec![0; UPLOAD]), in_chunks] {
            let upload = http::Request::put("/").header("host", &host).body(body);
            let reply = fetch(lab.stand_in.visitors, upload.unwrap());
            uploads.push(lab.runtime.spawn(reply));
        }
        sender.blocking_send(vec![0; UPLOAD].into()).unwrap();
    }
    for upload in uploads {
        assert_eq!(lab.runtime.block_on(upload).unwrap().status, 201);
    }
}

#[test]
fn an_endpoint_that_hangs_is_set_aside_and_later_let_back() {
    let lab = running();
    let endpoints = three_endpoints(&lab);
    let impatiently = || {
        let visit = async {
            let reply = fetch(lab.stand_in.visitors, get(HOST, "/"));
            tokio::time::timeout(Duration::from_secs(1), reply).await
        };
        lab.runtime.block_on(visit).unwrap_or_default().outcome()
    };
    let hung = || {
        impatiently();
        lab.metric("edgepod_hung_endpoints")
    };
    endpoints[0].hang(true);
    settles(hung, 1.0);
    lab.expect_log(&endpoints[0].server.address.to_string());
    // Envoy takes up to a second to act on it.
    sleep(Duration::from_secs(2));
    assert_eq!(outcomes(&lab), "b c");

    endpoints[0].hang(false);
    settles(|| outcomes(&lab), "a b c");

    // The last requests may yet be followed by a probe.
    sleep(Duration::from_secs(4));
    let requests = || endpoints.each_ref().map(Echo::requests);
    let before = requests();
    sleep(Duration::from_secs(7));
    assert_eq!(requests(), before, "an idle backend is probed");
}

/// The Service `app`, whose one endpoint counts the tries of each request.
struct Flaky {
    tries: Arc<AtomicUsize>,
}

impl Flaky {
    /// It hangs up on the first `failures` tries, and answers any later one.
    fn start(lab: &Lab, failures: usize) -> Self {
        let listener = std::net::TcpListener::bind("192.0.2.50:8080").unwrap();
        lab.service("app", listener.local_addr().unwrap());
        let tries = Arc::new(AtomicUsize::new(0));
        let counted = tries.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String = lines.take_while(|line| !line.is_empty()).collect();
                assert!(!head.to_lowercase().contains("x-envoy"), "{head}");
                if !head.is_empty() && counted.fetch_add(1, Ordering::Relaxed) >= failures {
                    let answer =
                        b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
                    stream.write_all(answer).unwrap();
                }
            }
        });
        Self { tries }
    }

    /// Sends a request that asks Envoy for retries, as no visitor may. Returns its status and how
    /// often it arrived.
    fn send(&self, lab: &Lab, method: &str) -> (u16, usize) {
        self.tries.store(0, Ordering::Relaxed);
        let request = http::Request::builder().method(method).header("host", HOST);
        let request = request.header("x-envoy-retry-on", "reset");
        let reply = lab.send(request.body(full("")).unwrap());
        (reply.status, self.tries.load(Ordering::Relaxed))
    }
}

#[test]
fn only_an_idempotent_request_is_sent_again_once_its_backend_may_have_seen_it() {
    let lab = running();
    let app = Flaky::start(&lab, 1);
    lab.put(ingress("app", HOST, "app"));
    lab.expect(HOST, "200");

    for method in ["GET", "HEAD", "OPTIONS", "PUT", "DELETE"] {
        assert_eq!(app.send(&lab, method), (200, 2), "{method}");
    }
    for method in ["POST", "PATCH", "LOCK"] {
        assert_eq!(app.send(&lab, method), (503, 1), "{method}");
    }
}

#[test]
fn a_backend_in_a_shared_cluster_gets_the_usual_retries_or_those_of_its_policy() {
    let lab = running();
    let app = Flaky::start(&lab, usize::MAX);

    // Clusters are shared once there are 100 backends.
    let other = lab.echo("other");
    let mut paths = vec![path("Prefix", "/", "app")];
    for number in 0..100 {
        let name = format!("other-{number}");
        lab.service(&name, other.server.address);
        paths.push(path("Exact", &format!("/{number}"), &name));
    }
    lab.put(ingress_with("app", HOST, &paths));
    lab.expect(&format!("{HOST}/99"), "other");
    assert_eq!(app.send(&lab, "GET"), (503, 3));
    assert_eq!(app.send(&lab, "POST"), (503, 1));

    let spec = "{targetRefs: [{kind: Ingress, name: keen}], retries: {count: 4}}";
    lab.cluster.apply(&object("RoutePolicy", "keen", spec));
    lab.put(ingress_with("keen", HOST, &[path("Exact", "/", "app")]));
    settles(|| app.send(&lab, "GET"), (503, 5));
}

#[test]
fn a_request_to_a_sole_endpoint_ends_when_its_machine_vanishes() {
    let lab = running();
    let app = lab.backend("app");
    lab.publish("app", HOST, "app");
    let before = app.requests();
    let long_poll = http::Request::post("/?delay_ms=600000").header("host", HOST);
    let long_poll = fetch(lab.stand_in.visitors, long_poll.body(full("")).unwrap());
    let long_poll = lab.runtime.spawn(long_poll);
    wait_until("the request has arrived", || app.requests() > before);
    sleep(Duration::from_millis(500));
    cut_power(app.server.address.ip());
    let cut = Instant::now();
    assert_eq!(lab.runtime.block_on(long_poll).unwrap().status, 503);
    assert!(
        cut.elapsed() < Duration::from_secs(30),
        "{:?}",
        cut.elapsed()
    );
}
