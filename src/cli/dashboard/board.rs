//! All that one examination has found, and the part of it that a page asks for.

use crate::cli::doctor::examiner::{Examination, Walked};
use crate::cli::doctor::report::{Check, Report};
use crate::diagnose::exposure::{Exposure, Table};
use crate::diagnose::finding::Verdict;
use crate::diagnose::inside::Inside;
use crate::diagnose::walk::HOPS;
use crate::telemetry::hostnames::{PERIODS, Period};
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use tokio::time::Instant;

const MAX_FINDINGS: usize = 20;

#[derive(Default)]
pub struct Board {
    /// There is none until the first examination has ended.
    made: Option<Instant>,
    report: Report,
    handoff: Value,
    /// The broken ones come first.
    hostnames: Vec<Hostname>,
    /// There is none if no pod could be asked.
    traffic: Option<Vec<Period>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Hostname {
    name: String,
    tunnel: Option<String>,
    objects: Vec<String>,
    verdict: Verdict,
    hops: Vec<Hop>,
    /// How long before the board was made its hops were tried.
    tried_seconds_ago: Option<u64>,
    is_public_with_no_guard: bool,
    paths: Vec<Exposure>,
    traffic: Option<Vec<Period>>,
}

#[derive(Serialize)]
struct Hop {
    name: &'static str,
    verdict: Verdict,
    text: String,
}

/// Which hostnames a page wants. With thousands, it is never sent them all.
pub struct Wish {
    /// A part of a hostname or of an object's name, in lower case.
    pub find: String,
    pub show: Show,
    pub limit: usize,
}

#[derive(Clone, Copy, Default, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Show {
    #[default]
    All,
    Broken,
    Unguarded,
}

impl Board {
    pub fn without_hostnames(report: Report) -> Self {
        Self {
            made: Some(Instant::now()),
            report,
            ..Self::default()
        }
    }

    pub fn new(report: Report, examination: &Examination) -> Self {
        let Examination {
            view,
            settings,
            inside,
            ..
        } = examination;
        let exposures = Table::of(view, settings).exposures().into_iter();
        let paths = exposures.into_group_map_by(|exposure| exposure.hostname.clone());
        let traffic = traffic_by_hostname(inside);
        let mut hostnames = Vec::new();
        for walked in &examination.hostnames {
            let name = walked.row.hostname.as_str();
            let paths = paths.get(name).cloned().unwrap_or_default();
            hostnames.push(Hostname::new(walked, paths, traffic.get(name).cloned()));
        }
        hostnames.sort_by_key(|hostname| Reverse(hostname.verdict.max(Verdict::Unknown)));

        let is_measured = !inside.answers.is_empty();
        Self {
            handoff: json!({"phase": view.handoff.phase, "waitingFor": view.handoff.waiting_for}),
            hostnames,
            traffic: is_measured.then(|| sum(traffic.values())),
            ..Self::without_hostnames(report)
        }
    }

    /// `page/app.js` has the type of this.
    pub fn excerpt(&self, wish: &Wish) -> Value {
        let count = |show: Show| {
            self.hostnames
                .iter()
                .filter(|row| row.is_shown(show))
                .count()
        };
        let matching = self.hostnames.iter();
        let matching: Vec<&Hostname> = matching
            .filter(|row| row.is_shown(wish.show) && row.mentions(&wish.find))
            .collect();
        let checks = self.report.checks.iter();
        let mut findings: Vec<&Check> = checks.filter(|check| check.result > Verdict::Ok).collect();
        findings.sort_by_key(|check| Reverse(check.result));
        json!({
            "secondsOld": self.made.map(|made| made.elapsed().as_secs()),
            "cause": self.report.cause,
            "checks": self.report.checks.len(),
            "findings": findings[..findings.len().min(MAX_FINDINGS)],
            "findingCount": findings.len(),
            "handoff": self.handoff,
            "counts": {
                "all": count(Show::All),
                "broken": count(Show::Broken),
                "unguarded": count(Show::Unguarded),
            },
            "traffic": self.traffic,
            "matching": matching.len(),
            "hostnames": matching[..matching.len().min(wish.limit)],
        })
    }
}

impl Hostname {
    fn new(walked: &Walked, paths: Vec<Exposure>, traffic: Option<Vec<Period>>) -> Self {
        let Walked { row, hops, tried } = walked;
        let hops = HOPS.into_iter().zip(hops).map(|(name, finding)| Hop {
            name,
            verdict: finding.verdict(),
            text: finding.text(),
        });
        let (_, worst) = walked.worst();
        Self {
            name: row.hostname.to_string(),
            tunnel: row.tunnel.as_ref().map(ToString::to_string),
            objects: row.objects.clone(),
            verdict: worst.verdict(),
            hops: hops.collect(),
            tried_seconds_ago: tried.map(|tried| tried.elapsed().as_secs()),
            is_public_with_no_guard: paths.iter().any(|path| path.is_public_with_no_guard),
            paths,
            traffic,
        }
    }

    fn is_shown(&self, show: Show) -> bool {
        match show {
            Show::All => true,
            Show::Broken => self.verdict == Verdict::Failed,
            Show::Unguarded => self.is_public_with_no_guard,
        }
    }

    fn mentions(&self, part: &str) -> bool {
        let mut objects = self.objects.iter();
        self.name.contains(part) || objects.any(|object| object.to_lowercase().contains(part))
    }
}

/// Each hostname's traffic in all pods together.
fn traffic_by_hostname(inside: &Inside) -> BTreeMap<&str, Vec<Period>> {
    let of_pods = inside.answers.iter().flat_map(|pod| &pod.seen.traffic);
    let grouped = of_pods
        .map(|(host, periods)| (host.as_str(), periods))
        .into_group_map();
    grouped
        .into_iter()
        .map(|(host, series)| (host, sum(series)))
        .collect()
}

fn sum<'a>(series: impl IntoIterator<Item = &'a Vec<Period>>) -> Vec<Period> {
    let mut total = vec![Period::default(); PERIODS];
    for periods in series {
        for (sum, period) in total.iter_mut().zip(periods) {
            sum.requests = sum.requests.saturating_add(period.requests);
            sum.errors = sum.errors.saturating_add(period.errors);
        }
    }
    total
}
