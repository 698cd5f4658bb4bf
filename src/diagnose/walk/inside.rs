//! The hops from Envoy on: Envoy itself, the guard and the backend.

use super::tried::{Tried, not_reached};
use crate::diagnose::attempt::PodTrial;
use crate::diagnose::finding::Finding;
use crate::diagnose::row::Hop;
use crate::inspection::Endpoint;
use crate::inspection::answer::{Answer, NO_ORIGIN, Reply};
use crate::model::fault::{PathFault, Trouble};
use itertools::Itertools;

impl Tried<'_> {
    pub fn envoy(&self) -> Finding {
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

    pub fn guard(&self) -> Finding {
        let expected = &self.attempt.expected;
        let guard = expected.guards.join(" + ");
        if guard.is_empty() {
            return match (expected.has_login, &self.attempt.target.path) {
                (true, _) => Finding::Unknown("a stream's login is not tried".into()),
                (false, Some(path)) if expected.guarded_paths.is_empty() => {
                    Finding::Skipped(format!("{path} has none"))
                }
                (false, Some(path)) => {
                    let others = expected.guarded_paths.iter().join(", ");
                    Finding::Skipped(format!("{path} has none; not tried: {others}"))
                }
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

    pub fn backend(&self) -> Finding {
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
            None if self.has_no_backend() => Finding::Skipped("it has none".into()),
            None => not_reached(),
        }
    }

    /// A rule that is closed or broken has a backend, although the model does not show it.
    fn has_no_backend(&self) -> bool {
        let row = self.row;
        let is_whole = row.route.is_good() && row.access.is_good();
        is_whole && row.endpoints == Hop::NotApplicable && row.route != Hop::Rule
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
            // Some apps answer only the requests that they know, or only Envoy's TLS. And Envoy
            // trusts a certificate that is listed in the place of its CA.
            let is_doubtful = has_app_answered
                && matches!(
                    trouble,
                    Trouble::Hangs | Trouble::Garbles(_) | Trouble::UnknownIssuer
                );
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
}
