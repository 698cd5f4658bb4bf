//! Judges each hop of one hostname, from an attempt and from what the cluster has recorded.
//!
//! ```text
//! the visit:  DNS ─▶ edge ─▶ connector ─▶ Envoy ─▶ guard ─▶ backend
//! each pod:                               Envoy ─▶ guard ─▶ backend, and each endpoint directly
//! ```
//!
//! A hop is `Ok` only if one of the two has got through it.

use super::attempt::{Attempt, PodTrial};
use super::finding::{Finding, age};
use super::row::{Hop, Row};
use super::visit::Reach;
use crate::inspection::Endpoint;
use crate::inspection::answer::{Answer, NO_ORIGIN, Reply};
use crate::model::child::Child;
use crate::model::fault::{PathFault, Trouble};
use itertools::Itertools;

pub const HOPS: [&str; 6] = ["DNS", "edge", "connector", "Envoy", "guard", "backend"];

/// One finding for each of [`HOPS`].
pub type Walk = [Finding; HOPS.len()];

const NOT_REACHED: &str = "no request has got this far";
const ONLY_ON_LAN: &str = "it is served on the LAN alone";
const BY_HAND: &str = "a hand-written rule leads past Envoy";

/// `has_record` says that the hostname's record has been read at Cloudflare within a minute, and is right.
pub fn walk(row: &Row, attempt: Option<&Attempt>, has_record: bool) -> Walk {
    let tried = attempt.map(|attempt| Tried { row, attempt });
    let mut walk = match &tried {
        Some(tried) => tried.hops(),
        None => untried(row),
    };
    let [dns, _, connector, envoy, guard, backend] = &mut walk;
    if has_record && row.dns == Hop::Ok && matches!(dns, Finding::Unknown(_)) {
        *dns = Finding::Ok("its record at Cloudflare leads to the tunnel".into());
    }
    if let Some(chore) = row.dns.chore().filter(|_| !matches!(dns, Finding::Ok(_))) {
        *dns = Finding::Warning(chore.clone());
    }

    // What the cluster says of an object names its cure best. What it says of children may be old.
    if let (Some(fault), Finding::Unknown(_)) = (row.connections.fault(), &connector) {
        *connector = Finding::Failed(fault.clone());
    }
    let listener_fault = row
        .listener
        .fault()
        .filter(|fault| fault.reason() != "EnvoyDown");
    let of_objects = [
        (row.dns.fault(), dns),
        (listener_fault.or(row.route.fault()), envoy),
        (row.access.fault(), guard),
        (row.endpoints.fault(), backend),
    ];
    for (recorded, finding) in of_objects {
        if let Some(fault) = recorded {
            *finding = Finding::Failed(fault.clone());
        }
    }
    walk
}

fn untried(row: &Row) -> Walk {
    if row.hostname.is_any() || row.route == Hop::NoRoute {
        return HOPS.map(|_| Finding::Skipped("no request can be for it".into()));
    }
    let unknown = |since: &Option<String>| match since {
        Some(since) => Finding::Unknown(format!("not tried; recorded as ok {} ago", age(since))),
        None => Finding::Unknown("not tried".into()),
    };
    let [dns, connections] = [&row.recorded.dns, &row.recorded.connections];
    [dns, &None, connections, &None, &None, &None].map(unknown)
}

struct Tried<'a> {
    row: &'a Row,
    attempt: &'a Attempt,
}

impl Tried<'_> {
    fn hops(&self) -> Walk {
        let skipped = |why: &str| Finding::Skipped(why.into());
        let mut hops = [
            self.dns(),
            self.edge(),
            self.connector(),
            self.envoy(),
            self.guard(),
            self.backend(),
        ];
        if self.attempt.target.tunnel.is_none() {
            hops[..3].fill(skipped(ONLY_ON_LAN));
        }
        if self.row.route == Hop::Rule {
            hops[3..5].fill(skipped(BY_HAND));
        }
        hops
    }

    fn dns(&self) -> Finding {
        let host = self.attempt.target.host.clone();
        let Some(visit) = &self.attempt.visit else {
            return Finding::Unknown("time ran out".into());
        };
        let answer = self.outside().and_then(Reply::answer);
        let fault = match (&visit.reach, visit.resolved) {
            (Reach::NoSuchName, _) => PathFault::NameNotFound { host },
            _ if answer.is_some_and(|answer| answer.lacks_record) => {
                PathFault::NoRecordAtEdge { host }
            }
            (_, Some(address)) => return Finding::Ok(format!("it resolves to {}", address.ip())),
            (Reach::NoResolver(why), _) => {
                return Finding::Unknown(format!("this machine's resolver fails: {why}"));
            }
            _ if self.through_tunnel().is_some() => {
                return Finding::Ok("Cloudflare leads it to a tunnel".into());
            }
            _ => return Finding::Unknown("--visit-at takes the place of DNS".into()),
        };
        // Whoever has turned the record off may not want one.
        match self.row.dns {
            Hop::Unmanaged => Finding::Warning(fault.into()),
            _ => Finding::failed(fault),
        }
    }

    fn edge(&self) -> Finding {
        let reach = self.attempt.visit.as_ref().map(|visit| &visit.reach);
        match reach {
            None | Some(Reach::NoSuchName | Reach::NoResolver(_)) => not_reached(),
            Some(Reach::NoConnection(why)) => {
                Finding::Unknown(format!("this machine cannot connect to {why}"))
            }
            Some(Reach::NoHandshake(why)) if !self.resolves_to_lan() => {
                let host = self.attempt.target.host.clone();
                let of_clock = PathFault::of_clock("this machine", why);
                let why = why.clone();
                Finding::failed(of_clock.unwrap_or(PathFault::EdgeCertificate { host, why }))
            }
            Some(Reach::Handshake | Reach::Request(_)) if self.has_met_cloudflare() => {
                Finding::Ok("Cloudflare shows a valid certificate".into())
            }
            Some(_) => Finding::Unknown(
                "here the name leads to a server that is not Cloudflare; see --visit-at".into(),
            ),
        }
    }

    fn connector(&self) -> Finding {
        let tunnel = self.attempt.target.tunnel.as_deref().unwrap_or_default();
        let connectors = self.children().filter(|child| child.connects(tunnel));
        let (connected, others): (Vec<_>, Vec<_>) =
            connectors.partition(|child| child.is_running());
        let outside = self.outside();
        let answer = outside.and_then(Reply::answer);
        let carried = self
            .through_tunnel()
            .filter(|answer| answer.status != 502 || answer.failure.is_some());
        if let (None, Some(child)) = (connected.first(), others.first()) {
            let fault = PathFault::of_child(child);
            return match carried {
                // A pod that could not be asked has done the work.
                Some(_) => Finding::Warning(fault.into()),
                None => Finding::failed(fault),
            };
        }
        if answer.is_some_and(|answer| answer.status == NO_ORIGIN && !answer.lacks_record) {
            let host = self.attempt.target.host.clone();
            return Finding::failed(PathFault::NoConnectorAtEdge { host });
        }
        if let Some(inside) = self.inside_answers().next()
            && let Some(outside) = outside.filter(|outside| self.is_lost(outside, inside))
        {
            return Finding::failed(PathFault::LostInTunnel {
                outside: outside.to_string(),
                inside: inside.status,
            });
        }
        if let (Some(outside), Some(inside)) = (carried, self.inside_answers().next())
            && self.attempt.expected.guards.is_empty()
            && (300..500).contains(&outside.status)
            && outside.status / 100 != inside.status / 100
        {
            return Finding::Unknown(format!(
                "through Cloudflare the request gets {}, and at Envoy it gets {}; a rule in \
                 Cloudflare's dashboard may answer in the tunnel's place",
                outside.status, inside.status
            ));
        }
        match (carried, connected.first()) {
            (Some(answer), _) => {
                let time = answer.milliseconds;
                Finding::Ok(format!("the tunnel carried a request in {time}ms"))
            }
            (_, Some(child)) => Finding::Ok(child.to_string()),
            _ => not_reached(),
        }
    }

    /// Whether a request fares worse through Cloudflare than the same one does at Envoy.
    fn is_lost(&self, outside: &Reply, inside: &Answer) -> bool {
        let expected = &self.attempt.expected;
        // Another guard may let one of the two through, and not the other.
        let is_alike = expected.guards.is_empty() || expected.needs_credentials;
        let has_failed = match outside.answer() {
            None => true,
            Some(answer) if answer.failure.is_some() || answer.lacks_record => false,
            Some(answer) => answer.status >= 500 || answer.status == 404 && inside.status != 404,
        };
        is_alike && has_failed && inside.status < 500
    }

    fn envoy(&self) -> Finding {
        if let Some(child) = self
            .children()
            .find(|child| child.is_envoy() && !child.is_running())
        {
            return Finding::failed(PathFault::of_child(child));
        }
        for PodTrial { pod, trial, .. } in &self.attempt.trials {
            if let Some(Reply::Failed(why)) = &trial.reply {
                let (pod, why) = (pod.clone(), why.clone());
                return Finding::failed(PathFault::EnvoyRefuses { pod, why });
            }
        }
        for failure in self.answers().filter_map(|answer| answer.failure.as_ref()) {
            if failure.error == "overloaded" {
                return Finding::failed(PathFault::Overloaded);
            }
            if failure.error == "no_route" && self.attempt.expected.has_backend {
                let url = self.attempt.url();
                return Finding::failed(PathFault::RouteMissing { url });
            }
        }
        let pods = self
            .attempt
            .trials
            .iter()
            .map(|trial| &trial.pod)
            .join(", ");
        if !pods.is_empty() {
            return Finding::Ok(format!("it answers in pod {pods}"));
        }
        match self.through_tunnel() {
            Some(answer) if answer.status < 500 || answer.failure.is_some() => {
                Finding::Ok("it answers through the tunnel".into())
            }
            _ => not_reached(),
        }
    }

    fn guard(&self) -> Finding {
        let expected = &self.attempt.expected;
        let guard = expected.guards.join(" + ");
        if guard.is_empty() {
            return match (expected.has_login, &self.attempt.target.path) {
                (true, _) => Finding::Unknown("a stream's login is not tried".into()),
                (false, Some(path)) => Finding::Skipped(format!("{path} has none")),
                (false, None) if self.attempt.target.streams.is_empty() => not_reached(),
                (false, None) => Finding::Skipped("it has none".into()),
            };
        }
        if let Some(finding @ Finding::Failed(_)) =
            self.endpoint_trouble(|server| server.is_of_guard)
        {
            return finding;
        }
        // Access may admit this machine by its address, so a login is held against Envoy alone.
        let is_open = |answer: &&Answer| (200..300).contains(&answer.status);
        let leak = if expected.needs_credentials {
            self.answers().find(is_open)
        } else {
            self.inside_answers()
                .find(is_open)
                .filter(|_| expected.has_login)
        };
        let url = self.attempt.url();
        if let Some(&Answer { status, .. }) = leak {
            return Finding::failed(PathFault::GuardOpen { url, status, guard });
        }
        let outside = self.outside().filter(|reply| {
            let answer = reply.answer();
            answer.is_some_and(|answer| answer.status != NO_ORIGIN && answer.status != 502)
        });
        match self.inside_replies().chain(outside).next() {
            Some(reply) => self.judge_guard(guard, reply),
            None => not_reached(),
        }
    }

    fn judge_guard(&self, guard: String, reply: &Reply) -> Finding {
        let evidence = format!("{guard}; a request with no credentials gets {reply}");
        match reply.answer() {
            Some(answer) if self.is_sent_to_https(answer.status) => {
                Finding::Unknown(format!("{evidence}, and HTTPS on the LAN is not tried"))
            }
            Some(answer) if answer.status < 500 || answer.failure.is_some() => {
                Finding::Ok(evidence)
            }
            _ if self.attempt.expected.needs_credentials => {
                Finding::failed(PathFault::GuardFailing {
                    url: self.attempt.url(),
                    answer: reply.to_string(),
                    guard,
                })
            }
            _ => Finding::Unknown(format!("{evidence}, from the guard or from the app")),
        }
    }

    fn backend(&self) -> Finding {
        let trouble = self.endpoint_trouble(|endpoint| !endpoint.is_of_guard);
        let dialled = self
            .endpoints()
            .filter(|(_, endpoint)| !endpoint.is_of_guard);
        let dialled = dialled.unique_by(|(_, endpoint)| endpoint.address).count();
        let of_request = self.app_reply().map(|reply| self.judge_app(reply));
        let of_endpoints = match dialled {
            0 => None,
            1 => Some(Finding::Ok("its endpoint answers".into())),
            _ => Some(Finding::Ok(format!("its {dialled} endpoints answer"))),
        };
        let worst = Finding::worst([trouble, of_request, of_endpoints].into_iter().flatten());
        match worst {
            Some(finding) => finding,
            None if self.row.endpoints == Hop::NotApplicable && self.row.route != Hop::Rule => {
                Finding::Skipped("it has none".into())
            }
            None => not_reached(),
        }
    }

    fn judge_app(&self, reply: &Reply) -> Finding {
        let url = self.attempt.url();
        match reply.answer() {
            Some(Answer {
                failure: Some(failure),
                ..
            }) => {
                let message = format!("{} {}", failure.message, failure.detail)
                    .trim()
                    .into();
                Finding::failed(PathFault::BackendFailing { url, message })
            }
            Some(Answer { status: ..500, .. }) => Finding::Ok(format!("GET {url} gets {reply}")),
            _ => {
                let answer = reply.to_string();
                Finding::failed(PathFault::AppFailing { url, answer })
            }
        }
    }

    /// The worst of the replies that can only be the app's, or Envoy's on its behalf.
    fn app_reply(&self) -> Option<&Reply> {
        let expected = &self.attempt.expected;
        if !expected.has_backend && self.row.route != Hop::Rule {
            return None;
        }
        let status = |reply: &&Reply| reply.answer().map_or(u16::MAX, |answer| answer.status);
        let is_apps = |reply: &&Reply| {
            let status = status(reply);
            let is_refusal = !expected.guards.is_empty() && (300..500).contains(&status);
            !expected.needs_credentials && !is_refusal && !self.is_sent_to_https(status)
        };
        let inside = self.inside_replies().filter(is_apps).max_by_key(status);
        // An address list turns the pod's own request away, and may admit the visit.
        let outside = self.through_tunnel().and(self.outside());
        inside.or(outside.filter(is_apps))
    }

    /// A backend fails if one pod reaches none of its endpoints. While any is left, Envoy turns to that.
    fn endpoint_trouble(&self, is_wanted: fn(&Endpoint) -> bool) -> Option<Finding> {
        let has_app_answered = self.app_reply().and_then(Reply::answer);
        let has_app_answered = has_app_answered.is_some_and(|answer| answer.failure.is_none());
        let wanted = self.endpoints().filter(|(_, endpoint)| is_wanted(endpoint));
        let by_backend = wanted.chunk_by(|(pod, endpoint)| (*pod, &endpoint.backend));
        let mut findings = Vec::new();
        for ((pod, backend), endpoints) in &by_backend {
            let endpoints: Vec<_> = endpoints.map(|(_, endpoint)| endpoint).collect();
            let mut troubled = endpoints.iter();
            let Some((address, trouble)) =
                troubled.find_map(|endpoint| Some((endpoint.address, endpoint.trouble.clone()?)))
            else {
                continue;
            };
            // Some apps answer only the requests that they know, or only Envoy's TLS.
            let is_doubtful =
                has_app_answered && matches!(trouble, Trouble::Hangs | Trouble::Garbles(_));
            let fault = PathFault::Endpoint {
                backend: backend.title(),
                address,
                pod: pod.into(),
                trouble,
            };
            if is_doubtful || endpoints.iter().any(|endpoint| endpoint.trouble.is_none()) {
                findings.push(Finding::Warning(fault.into()));
            } else {
                findings.push(Finding::failed(fault));
            }
        }
        Finding::worst(findings)
    }

    /// With no request to answer, a server cannot say who it is.
    fn has_met_cloudflare(&self) -> bool {
        let has_no_request = self.attempt.target.path.is_none();
        !self.resolves_to_lan() && (has_no_request || self.outside().is_some())
    }

    /// On the LAN only the plain port is asked, and its redirect comes before guard and app.
    fn is_sent_to_https(&self, status: u16) -> bool {
        self.attempt.target.tunnel.is_none() && matches!(status, 301 | 308)
    }

    /// The LAN's DNS may answer the hostname with a node's address.
    fn resolves_to_lan(&self) -> bool {
        let resolved = self.attempt.visit.as_ref().and_then(|visit| visit.resolved);
        resolved.is_some_and(|address| match address.ip() {
            std::net::IpAddr::V4(ip) => ip.is_private(),
            std::net::IpAddr::V6(ip) => ip.is_unique_local(),
        })
    }

    /// The reply to the visit, unless it shows that another server than Cloudflare gave it.
    fn outside(&self) -> Option<&Reply> {
        let reply = self.attempt.visit.as_ref()?.reply()?;
        let is_cloudflares = reply.answer().is_none_or(|answer| answer.is_by_cloudflare);
        is_cloudflares.then_some(reply)
    }

    /// The answer to the visit, if the edge has passed the request on.
    fn through_tunnel(&self) -> Option<&Answer> {
        let answer = self.outside()?.answer()?;
        let may_be_access = self.attempt.expected.has_login && matches!(answer.status, 401 | 403);
        let is_stopped = answer.is_stopped_at_edge || may_be_access || answer.status == NO_ORIGIN;
        (!is_stopped).then_some(answer)
    }

    /// What came of the requests that Envoy took.
    fn inside_replies(&self) -> impl Iterator<Item = &Reply> {
        let trials = self.attempt.trials.iter();
        let replies = trials.filter_map(|pod| pod.trial.reply.as_ref());
        replies.filter(|reply| !matches!(reply, Reply::Failed(_)))
    }

    fn inside_answers(&self) -> impl Iterator<Item = &Answer> {
        self.inside_replies().filter_map(Reply::answer)
    }

    fn answers(&self) -> impl Iterator<Item = &Answer> {
        self.inside_answers().chain(self.through_tunnel())
    }

    fn children(&self) -> impl Iterator<Item = &Child> {
        self.attempt.trials.iter().flat_map(|pod| &pod.children)
    }

    fn endpoints(&self) -> impl Iterator<Item = (&str, &Endpoint)> {
        self.attempt
            .trials
            .iter()
            .flat_map(|PodTrial { pod, trial, .. }| {
                trial
                    .endpoints
                    .iter()
                    .map(move |endpoint| (pod.as_str(), endpoint))
            })
    }
}

fn not_reached() -> Finding {
    Finding::Unknown(NOT_REACHED.into())
}
