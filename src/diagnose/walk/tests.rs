//! Answers that look like success and prove nothing, which the lab's edge cannot give.

use super::*;
use crate::diagnose::attempt::{Expected, PodTrial};
use crate::diagnose::finding::Verdict::{self, Failed, Ok, Skipped, Unknown};
use crate::diagnose::row::Objects;
use crate::diagnose::visit::{Reach, Visit};
use crate::inspection::answer::{Answer, Reply};
use crate::inspection::{Target, Trial};
use crate::model::hostname::Host;

fn answer(status: u16) -> Answer {
    Answer {
        status,
        is_by_cloudflare: true,
        ..Answer::default()
    }
}

/// With no answer from `outside` the hostname is on the LAN alone. With none from `inside` no pod
/// could be asked.
fn attempt(outside: Option<Answer>, inside: Option<u16>) -> Attempt {
    let in_pod = inside.map(|status| PodTrial {
        pod: "edgepod".into(),
        children: Vec::new(),
        trial: Trial {
            reply: Some(Reply::Answered(answer(status))),
            endpoints: Vec::new(),
        },
    });
    Attempt {
        at: tokio::time::Instant::now(),
        target: Target {
            host: Host::parse(Some("app.example.com")).unwrap(),
            tunnel: outside.is_some().then(|| "default".into()),
            path: Some("/".into()),
            passes_envoy_by: false,
            streams: Vec::new(),
        },
        expected: Expected {
            has_backend: true,
            ..Expected::default()
        },
        visit: outside.map(|answer| Visit {
            resolved: Some(([198, 51, 100, 1], 443).into()),
            reach: Reach::Request(Reply::Answered(answer)),
        }),
        trials: Vec::from_iter(in_pod),
    }
}

fn with_password(mut attempt: Attempt) -> Attempt {
    attempt.expected.guards = vec!["password".into()];
    attempt.expected.needs_credentials = true;
    attempt
}

/// The verdicts on the connector, Envoy, the guard and the backend.
fn judge(attempt: &Attempt) -> [Verdict; 4] {
    let row = Row {
        route: Hop::Ok,
        endpoints: Hop::Count(1),
        ..Row::blank(&attempt.target.host, None, &Objects::new())
    };
    let [_, _, later @ ..] = walk(&row, Some(attempt), false);
    later.map(|finding| finding.verdict())
}

#[test]
fn an_answer_from_cloudflares_cache_shows_nothing_of_the_tunnel() {
    let fresh = attempt(Some(answer(200)), None);
    assert_eq!(judge(&fresh), [Ok, Ok, Skipped, Ok]);
    let cached = Answer {
        is_stopped_at_edge: true,
        ..answer(200)
    };
    let cached = attempt(Some(cached), None);
    assert_eq!(judge(&cached), [Unknown, Unknown, Skipped, Unknown]);
}

#[test]
fn a_redirect_that_envoy_does_not_give_may_be_cloudflares() {
    let of_app = attempt(Some(answer(301)), Some(301));
    assert_eq!(judge(&of_app), [Ok, Ok, Skipped, Ok]);
    let of_cloudflare = attempt(Some(answer(301)), Some(200));
    assert_eq!(judge(&of_cloudflare), [Unknown, Ok, Skipped, Ok]);
}

#[test]
fn the_lans_redirect_to_https_comes_before_guard_and_app() {
    let redirected = with_password(attempt(None, Some(301)));
    assert_eq!(judge(&redirected), [Skipped, Ok, Unknown, Unknown]);
}

#[test]
fn a_password_must_refuse_and_neither_admit_nor_break() {
    for (status, verdict) in [(401, Ok), (200, Failed), (500, Failed)] {
        let guarded = with_password(attempt(Some(answer(status)), Some(status)));
        assert_eq!(judge(&guarded)[2], verdict, "{status}");
    }
}
