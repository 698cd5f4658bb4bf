//! How many calls Access costs, and that sharing reads among policies never leads to a wrong write.

use bytes::Bytes;
use edgepod::api::access_policy::{AccessMemory, AccessSpec};
use edgepod::cloudflare::access::{Readings, Run};
use edgepod::cloudflare::{Client, Error, NoJournal, Transport, account::reach, mark::Owner};
use edgepod::model::{Key, dns::Zone, hostname::Host};
use edgepod_lab::cloudflare::access::KEYS_PATH;
use edgepod_lab::cloudflare::state::{Failure, TOKEN};
use edgepod_lab::cloudflare::{Cloudflare, api::Answer};
use edgepod_lab::{items, text};
use futures::future::BoxFuture;
use http::{Request, Response};
use itertools::Itertools;
use serde_json::json;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;
use tokio::time::sleep;

const TUNNEL_ADDRESS: &str = "tunnel.cfargotunnel.com";

#[tokio::test(start_paused = true)]
async fn five_hundred_hostnames_under_one_policy_cost_one_call_each() {
    let mut install = Install::new(Duration::ZERO).await;
    install.put("all", 0..500);
    install.round().await.unwrap();
    // The reads are two lists, eight single names, the zone and the team.
    assert_eq!(
        install.take_calls(),
        Calls {
            reads: 12,
            writes: 501
        }
    );
    assert_eq!(install.guarded_hostnames(), 500);

    install.round().await.unwrap();
    assert_eq!(
        install.take_calls(),
        Calls {
            reads: 4,
            writes: 0
        }
    );
}

#[tokio::test(start_paused = true)]
async fn five_hundred_policies_cost_two_calls_each_inside_the_rate_limit() {
    let mut install = Install::new(Duration::from_millis(100)).await;
    for number in 0..500 {
        install.put(&number.to_string(), number..number + 1);
    }
    // The writes alone are over the budget of five minutes, so they take a second window.
    let mut rounds = 1;
    while install.round().await.is_err() {
        rounds += 1;
        assert!(rounds < 12, "it takes over two windows");
        sleep(Duration::from_secs(30)).await;
    }
    let calls = install.take_calls();
    println!("{calls:?} in {rounds} rounds");
    assert_eq!(calls.writes, 1000);
    assert!(calls.reads <= 50, "{calls:?}");
    assert_eq!(install.guarded_hostnames(), 500);

    install.round().await.unwrap();
    assert_eq!(
        install.take_calls(),
        Calls {
            reads: 5,
            writes: 0
        }
    );
}

#[tokio::test(start_paused = true)]
async fn the_reads_do_not_grow_with_the_policies() {
    for count in [10, 100] {
        let mut install = Install::new(Duration::ZERO).await;
        let writes = 2 * count;
        for number in 0..count {
            install.put(&number.to_string(), number..number + 1);
        }
        install.round().await.unwrap();
        assert_eq!(install.take_calls(), Calls { reads: 12, writes });

        for number in 0..count {
            install.put(&number.to_string(), 0..0);
        }
        install.round().await.unwrap();
        assert_eq!(install.take_calls(), Calls { reads: 2, writes });
        assert_eq!(install.applications(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_create_whose_answer_is_lost_is_not_repeated() {
    for collection in ["policies", "apps"] {
        let mut install = Install::new(Duration::ZERO).await;
        install.put("a", 0..2);
        install.put("b", 2..4);
        install.fail("POST", collection, Failure::CutAfterEffect, 1);
        assert!(install.round().await.unwrap_err().is_transient());
        install.round().await.unwrap();
        assert_eq!(install.take_calls().writes, 6, "{collection}");
        assert_eq!(install.guarded_hostnames(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn an_application_that_changes_hands_is_not_deleted_by_its_old_policy() {
    for lost_answers in [0, 1] {
        let mut install = Install::new(Duration::ZERO).await;
        install.put("b", 0..2);
        install.round().await.unwrap();

        install.put("a", 0..1);
        install.put("b", 1..2);
        install.fail("PUT", "apps", Failure::CutAfterEffect, lost_answers);
        assert_eq!(install.round().await.is_ok(), lost_answers == 0);
        assert_eq!(install.applications(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_or_partial_list_is_read_once_and_leads_to_no_write() {
    // The client tries a read that gets no answer three times. After a short page it asks for the next.
    for (failure, reads) in [(Failure::ShortPage, 2), (Failure::Status(502), 3)] {
        let mut install = Install::new(Duration::ZERO).await;
        install.put("a", 0..2);
        install.put("b", 2..4);
        install.round().await.unwrap();
        install.take_calls();

        install.put("a", 0..0);
        install.put("b", 3..5);
        install.fail("GET", "apps", failure, reads);
        assert!(install.round().await.unwrap_err().is_transient());
        assert_eq!(install.take_calls(), Calls { reads, writes: 0 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_round_does_not_delete_what_a_person_has_taken_over_meanwhile() {
    let mut install = Install::new(Duration::from_secs(1)).await;
    install.put("all", 0..60);
    install.round().await.unwrap();

    install.put("all", 0..1);
    let cloudflare = install.cloudflare.clone();
    let person = async {
        sleep(Duration::from_secs(10)).await;
        cloudflare.state().access.applications.last_mut().unwrap()["name"] = json!("mine");
    };
    let (outcome, ()) = tokio::join!(install.round(), person);
    outcome.unwrap();
    assert_eq!(install.applications(), 2);
    assert_eq!(cloudflare.state().access.applications[1]["name"], "mine");
}

#[tokio::test(start_paused = true)]
async fn a_listed_zone_shows_which_hostnames_lead_elsewhere() {
    let mut install = Install::new(Duration::ZERO).await;
    {
        let mut state = install.cloudflare.state();
        state.add_record("example.com", "A", "*.example.com", "198.51.100.1");
        state.add_record("example.com", "A", &hostname(18), "198.51.100.2");
        state.add_record("example.com", "TXT", &hostname(19), "no address");
        for number in 0..18 {
            state.add_record("example.com", "CNAME", &hostname(number), TUNNEL_ADDRESS);
        }
    }
    install.put("all", 0..20);
    let fault = install.round().await.unwrap_err().fault();
    assert!(
        fault
            .message()
            .starts_with("app-018.example.com leads to 198.51.100.2"),
        "{fault}"
    );
    assert_eq!(install.applications(), 18);
}

#[tokio::test(start_paused = true)]
async fn a_login_keeps_its_audience_through_every_change_of_its_paths() {
    let changes: [(&str, &str, &[&str]); 6] = [
        ("", "/api /hooks/", &["allow ~", "bypass ~/api ~/hooks"]),
        (
            "/a /c/d",
            "/a/b /elsewhere",
            &["allow ~/a ~/c/d", "bypass ~/a/b"],
        ),
        // Each application gets a path that the other has had.
        ("/a/b /c", "/c/d", &["allow ~/a/b ~/c", "bypass ~/c/d"]),
        ("/c/d", "", &["allow ~/c/d"]),
        ("", "/c/d", &["allow ~", "bypass ~/c/d"]),
        ("", "", &["allow ~"]),
    ];
    let mut install = Install::new(Duration::ZERO).await;
    install.put("a", 0..1);
    install.round().await.unwrap();
    let audiences = |install: &Install| {
        install.policies[&Key::new("apps", "a")]
            .memory
            .applications
            .clone()
    };
    let first = audiences(&install);
    for (paths, bypass, expected) in changes {
        install.set_paths(paths, bypass);
        install.round().await.unwrap();
        assert_eq!(install.decisions(), expected);
        assert_eq!(audiences(&install), first);
        assert_eq!(
            install.cloudflare.state().access.policies.len(),
            expected.len()
        );

        install.take_calls();
        install.round().await.unwrap();
        assert_eq!(install.take_calls().writes, 0, "{expected:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bypass_is_made_once_changes_hands_and_goes_with_its_policy() {
    let mut install = Install::new(Duration::ZERO).await;
    install.put("b", 0..1);
    install.round().await.unwrap();
    install.set_paths("", "/api");
    install.fail("POST", "apps", Failure::CutAfterEffect, 1);
    assert!(install.round().await.unwrap_err().is_transient());

    install.put("a", 0..1);
    install.put("b", 0..0);
    install.round().await.unwrap();
    assert_eq!(install.decisions(), ["allow ~", "bypass ~/api"]);

    install.put("a", 0..0);
    install.round().await.unwrap();
    assert_eq!(install.applications(), 0);
    assert_eq!(install.cloudflare.state().access.policies.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn no_path_is_taken_from_someone_elses_application() {
    let cases: [(&str, &str, &str, &[&str]); 3] = [
        ("", "/admin", "/admin/hook", &["foreign ~"]),
        ("/admin", "/admin/users", "", &["foreign ~/admin"]),
        ("/api", "", "/api/hook", &["allow ~", "foreign ~/api"]),
    ];
    for (foreign, paths, bypass, expected) in cases {
        let mut install = Install::new(Duration::ZERO).await;
        install.add_foreign(foreign);
        install.put("a", 0..1);
        install.set_paths(paths, bypass);
        let fault = install.round().await.unwrap_err().fault();
        assert_eq!(fault.reason(), "ForeignApplication");
        assert_eq!(install.decisions(), expected);
    }
}

fn hostname(number: usize) -> String {
    format!("app-{number:03}.example.com")
}

#[derive(Debug, PartialEq)]
struct Calls {
    reads: usize,
    writes: usize,
}

struct Install {
    cloudflare: Cloudflare,
    client: Client,
    zones: Vec<Zone>,
    policies: BTreeMap<Key, Policy>,
    /// Every policy has this one.
    spec: AccessSpec,
}

#[derive(Default)]
struct Policy {
    hosts: BTreeMap<Host, Option<String>>,
    memory: AccessMemory,
}

impl Install {
    /// Each call takes `latency`.
    async fn new(latency: Duration) -> Self {
        let cloudflare = Cloudflare::default();
        cloudflare.state().access.team_domain = "team.test".into();
        let wire = Wire {
            cloudflare: cloudflare.clone(),
            latency,
        };
        let client = crate::client(wire, TOKEN);
        let zones = reach(&client).await.unwrap().zones;
        cloudflare.state().log.clear();
        let mut spec = AccessSpec::default();
        spec.allow.get_or_insert_default().emails = vec!["me@example.com".into()];
        Self {
            cloudflare,
            client,
            zones,
            policies: BTreeMap::new(),
            spec,
        }
    }

    /// Gives a policy the hostnames with these numbers, and no others.
    fn put(&mut self, name: &str, numbers: Range<usize>) {
        let policy = self.policies.entry(Key::new("apps", name)).or_default();
        policy.hosts.clear();
        for number in numbers {
            let host = Host::parse(Some(&hostname(number))).unwrap();
            policy.hosts.insert(host, Some(TUNNEL_ADDRESS.into()));
        }
    }

    fn fail(&self, method: &str, collection: &str, failure: Failure, times: usize) {
        let account = &self.zones[0].account;
        let call = format!("{method} /accounts/{account}/access/{collection}");
        self.cloudflare.state().fail(&call, failure, times);
    }

    /// Syncs every policy, as the controller does. Returns the first error.
    async fn round(&mut self) -> Result<(), Error> {
        let owner = Owner::new(Some("home"), "uid");
        let mut readings = Readings::default();
        let mut outcomes = Vec::new();
        for (key, policy) in &mut self.policies {
            let mut run = Run {
                client: &self.client,
                owner: &owner,
                key,
                memory: &mut policy.memory,
                journal: &NoJournal,
                readings: &mut readings,
                changes: &mut Vec::new(),
            };
            outcomes.push(run.sync(&self.spec, &policy.hosts, &self.zones).await);
        }
        outcomes.into_iter().collect()
    }

    /// Counts the calls since the last count. None may have met the rate limit.
    fn take_calls(&self) -> Calls {
        let log = std::mem::take(&mut self.cloudflare.state().log);
        assert!(log.iter().all(|call| call.status != 429));
        let reads = log.iter().filter(|call| call.method == "GET").count();
        Calls {
            reads,
            writes: log.len() - reads,
        }
    }

    fn set_paths(&mut self, paths: &str, bypass: &str) {
        let list = |text: &str| text.split_whitespace().map(String::from).collect();
        self.spec.paths = list(paths);
        self.spec.bypass = list(bypass);
    }

    /// Each application's paths at the first hostname, with the decision of its first policy.
    fn decisions(&self) -> Vec<String> {
        let access = &self.cloudflare.state().access;
        let mut decisions = Vec::new();
        for application in &access.applications {
            let mut policies = access.policies.iter();
            let policy = policies.find(|policy| policy["id"] == application["policies"][0]["id"]);
            let decision = policy.map_or("foreign", |policy| text(&policy["decision"]));
            let destinations = items(&application["destinations"]).iter();
            let uris = destinations
                .map(|destination| text(&destination["uri"]))
                .join(" ");
            decisions.push(format!("{decision} {}", uris.replace(&hostname(0), "~")));
        }
        decisions.sort();
        decisions
    }

    fn add_foreign(&self, path: &str) {
        let uri = hostname(0) + path;
        let application =
            json!({"id": path, "name": "mine", "domain": uri, "destinations": [{"uri": uri}]});
        self.cloudflare
            .state()
            .access
            .applications
            .push(application);
    }

    fn applications(&self) -> usize {
        self.cloudflare.state().access.applications.len()
    }

    /// How many applications there are whose audience some policy knows, with the team's keys.
    fn guarded_hostnames(&self) -> usize {
        let mut audiences = BTreeMap::new();
        for policy in self.policies.values() {
            if policy.memory.keys.is_some() {
                audiences.extend(policy.memory.applications.clone());
            }
        }
        let state = self.cloudflare.state();
        let applications = state.access.applications.iter();
        applications
            .filter(|application| {
                let audience = audiences.get(text(&application["domain"]));
                audience.is_some_and(|audience| application["aud"] == *audience)
            })
            .count()
    }
}

/// The way to the stand-in, which also answers for the team's domain.
struct Wire {
    cloudflare: Cloudflare,
    latency: Duration,
}

impl Transport for Wire {
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'_, anyhow::Result<Response<Bytes>>> {
        Box::pin(async move {
            if request.uri().path() == KEYS_PATH {
                let keys = json!({"keys": [{"kty": "RSA", "kid": "0", "n": "AQAB", "e": "AQAB"}]});
                return Ok(Response::new(keys.to_string().into()));
            }
            sleep(self.latency).await;
            match self.cloudflare.state().answer(&request) {
                Answer::Reply(reply) => Ok(reply),
                Answer::Cut => anyhow::bail!("cut"),
            }
        })
    }
}
