//! Runs the checks side by side, and reports them in order. The order matters, since the first that
//! fails is named as the cause.

use super::Flags;
use super::cloudflare::{self, Opening};
use super::kept::Kept;
use super::report::Report;
use super::tries::{MAX_HOSTNAMES, Purpose, Round, Tries};
use crate::controller::View;
use crate::diagnose::children::Pods;
use crate::diagnose::exposure::stray_policies;
use crate::diagnose::finding::{Finding, Verdict};
use crate::diagnose::inside::Inside;
use crate::diagnose::rights::{self, Rights};
use crate::diagnose::row::Row;
use crate::diagnose::walk::{HOPS, Walk, walk};
use crate::diagnose::{cluster, pods, rows, token, unserved};
use crate::inspection;
use crate::model::fault::RECORD_BY_HAND;
use crate::model::hostname::Host;
use crate::translate::{Settings, Snapshot};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// A pod gets this long beyond its own patience, for `exec` to start and end.
const EXEC_OVERHEAD: Duration = Duration::from_secs(2);
/// The tries end this long before the deadline, so that what they have found is not lost.
const TIME_TO_JUDGE: Duration = Duration::from_millis(500);

pub struct Examiner<'a> {
    flags: &'a Flags,
    purpose: Purpose,
    tries: Tries,
    access: Kept<Report>,
    api: Kept<Opening>,
    at_cloudflare: Kept<cloudflare::Findings>,
}

/// What the dashboard shows beside the report.
pub struct Examination {
    pub view: View,
    pub settings: Settings,
    pub hostnames: Vec<Walked>,
    pub inside: Inside,
}

pub struct Walked {
    pub row: Row,
    pub hops: Walk,
    pub tried: Option<Instant>,
}

impl<'a> Examiner<'a> {
    pub fn new(flags: &'a Flags, purpose: Purpose) -> Self {
        Self {
            flags,
            purpose,
            tries: Tries::default(),
            access: Kept::new(),
            api: Kept::new(),
            at_cloudflare: Kept::new(),
        }
    }

    /// Returns `None` if a CRD is missing, without which the cluster cannot be read.
    pub async fn check_access(&mut self, kube: &kube::Client, report: &mut Report) -> Option<()> {
        let check = check_access(kube, &self.flags.install.namespace);
        let access = self.access.or_renew(check, Report::is_clean).await;
        report.append(access);
        access.has_passed("CRDs").then_some(())
    }

    /// Returns `None` early if a check fails that all the later ones depend on.
    pub async fn examine(
        &mut self,
        kube: &kube::Client,
        mut snapshot: Snapshot,
        deadline: Instant,
        report: &mut Report,
    ) -> Option<Examination> {
        let flags = self.flags;
        let namespace = &flags.install.namespace;
        let open_api = cloudflare::open(flags, kube, &snapshot);
        let (controller, api) = tokio::join!(
            cluster::controller(kube, &snapshot, namespace),
            self.api.or_renew(open_api, |api| api.api().is_some()),
        );
        report.record("Pod Security", cluster::pod_security(&snapshot, namespace));
        report.record("controller", controller);
        if let Some(outcome) = token::tunnel_token_works(&snapshot) {
            report.record("tunnel from a token", outcome);
        }
        report.add("API token", &api.finding());

        snapshot.zones = api.api().map(|api| Arc::new(api.reach.zones.clone()));
        let installed = View::as_installed(kube, namespace, snapshot).await;
        let (view, settings) = report.require("settings", installed)?;
        let rows = rows_asked_about(&self.purpose, &view, report)?;

        let usual_end = Instant::now() + inspection::PATIENCE + EXEC_OVERHEAD;
        let deadline = usual_end.min(deadline - TIME_TO_JUDGE);
        let round = Round {
            flags,
            purpose: &self.purpose,
            kube,
            view: &view,
            rows: &rows,
            deadline,
        };
        let is_clean =
            |found: &cloudflare::Findings| found.of_token.is_clean() && found.of_tunnels.is_clean();
        let ((inside, has_visit_failed), at_cloudflare) = tokio::join!(
            self.tries.run(round),
            self.at_cloudflare
                .or_renew(api.examine(&view, &rows, deadline), is_clean),
        );

        report.append(&at_cloudflare.of_token);
        report.record("ports", cluster::ports(&view.snapshot));
        let pods = Pods {
            view: &view,
            inside: &inside,
            has_visit_failed,
        };
        for (name, finding) in pods.checks() {
            // A dead node is the likeliest reason why no one leads.
            if name == "nodes" {
                report.withdraw_cause("controller");
            }
            report.add(name, &finding);
        }
        report.append(&at_cloudflare.of_tunnels);
        check_edge_pods(kube, &view.snapshot, namespace, report).await;
        check_mesh(&self.purpose, &view, report);

        let hostnames = walk_all(&self.tries, rows, &at_cloudflare.recorded);
        report_hostnames(&self.purpose, &hostnames, report);
        if matches!(self.purpose, Purpose::OneHostname(_)) {
            // Any of them may have been meant for this hostname.
            for (policy, fault) in stray_policies(&view.translation) {
                report.warn(&policy.to_string(), fault);
            }
        } else {
            add_remaining_faults(&view, report);
            for (ingress, fault) in unserved::with_unknown_class(&view.snapshot) {
                report.warn(&ingress.to_string(), &fault);
            }
        }
        Some(Examination {
            view,
            settings,
            hostnames,
            inside,
        })
    }
}

fn walk_all(tries: &Tries, rows: Vec<Row>, with_record: &BTreeSet<Host>) -> Vec<Walked> {
    let walk_one = |row: Row| {
        let attempt = tries.of(&row);
        Walked {
            hops: walk(&row, attempt, with_record.contains(&row.hostname)),
            tried: attempt.map(|attempt| attempt.at),
            row,
        }
    };
    rows.into_iter().map(walk_one).collect()
}

async fn check_access(kube: &kube::Client, namespace: &str) -> Report {
    let mut report = Report::default();
    if report.require("CRDs", cluster::crds(kube).await).is_none() {
        return report;
    }
    let rbac = match rights::check(kube, namespace).await {
        Ok(Rights::AllGranted) => Finding::Ok(String::new()),
        Ok(Rights::CannotAsk) => Finding::Skipped("you may not create SubjectAccessReviews".into()),
        Err(fault) => Finding::Failed(fault),
    };
    report.add("RBAC", &rbac);
    report
}

/// `None` if the one hostname that was asked about is not published.
fn rows_asked_about(purpose: &Purpose, view: &View, report: &mut Report) -> Option<Vec<Row>> {
    let Purpose::OneHostname(host) = purpose else {
        return Some(rows::all(view));
    };
    match rows::for_host(view, host) {
        Ok(rows) => Some(rows),
        Err(fault) => {
            report.fail(host.as_str(), &fault);
            None
        }
    }
}

async fn check_edge_pods(
    kube: &kube::Client,
    snapshot: &Snapshot,
    namespace: &str,
    report: &mut Report,
) {
    match pods::any_is_ready(kube, snapshot).await {
        None => return,
        Some(Err(fault)) => return report.fail("edge pod", &fault),
        Some(Ok(())) => report.pass("edge pod"),
    }
    match pods::has_second_node(kube, snapshot, namespace).await {
        None => {}
        Some(Err(fault)) => report.warn("a second way in", &fault),
        Some(Ok(())) => report.pass("a second way in"),
    }
}

fn check_mesh(purpose: &Purpose, view: &View, report: &mut Report) {
    let Some(mesh) = &view.translation.mesh else {
        return;
    };
    match (&mesh.fault, purpose) {
        (None, _) => report.pass("Consul mesh"),
        // One hostname may well be served all the same.
        (Some(fault), Purpose::OneHostname(_)) => report.warn("Consul mesh", fault),
        (Some(fault), _) => report.fail("Consul mesh", fault),
    }
}

/// One hostname gets a line for each hop. Of several, each gets one line, for its worst hop.
fn report_hostnames(purpose: &Purpose, hostnames: &[Walked], report: &mut Report) {
    let mut untried = 0;
    for walked in hostnames {
        let host = &walked.row.hostname;
        let (worst_hop, worst) = walked.worst();
        if let Purpose::OneHostname(_) = purpose {
            // A fault of an object is the cause of whatever the request met before it.
            report.name_as_cause(&format!("{host}: {worst_hop}"), worst);
            for (hop, finding) in HOPS.iter().zip(&walked.hops) {
                report.add(&format!("{host}: {hop}"), finding);
            }
        } else if worst.verdict() <= Verdict::Ok {
            report.pass(host.as_str());
        } else if walked.tried.is_none() && worst.verdict() == Verdict::Unknown {
            untried += 1;
        } else {
            report.add(&format!("{host}: {worst_hop}"), worst);
        }
    }
    if untried > 0 {
        let why = match purpose {
            Purpose::Watching => "their turn is yet to come".into(),
            _ => format!("only {MAX_HOSTNAMES} are tried; name one to try it"),
        };
        report.add(&format!("{untried} more hostnames"), &Finding::Unknown(why));
    }
}

impl Walked {
    /// The first of the worst hops. One that the cluster has a fault for goes before the others.
    pub fn worst(&self) -> (&'static str, &Finding) {
        let is_recorded = |finding: &Finding| {
            let mut faults = self.row.faults();
            faults.any(|(_, fault)| *finding == Finding::Failed(fault.clone()))
        };
        let rank = |finding: &Finding| (finding.verdict(), is_recorded(finding));
        let mut worst = (HOPS[0], &self.hops[0]);
        for (hop, finding) in HOPS.into_iter().zip(&self.hops) {
            if rank(finding) > rank(worst.1) {
                worst = (hop, finding);
            }
        }
        worst
    }
}

/// Reports each fault of an object that no check has told of.
fn add_remaining_faults(view: &View, report: &mut Report) {
    let faults = view.translation.faults.iter();
    let remaining: Vec<_> = faults
        .filter(|(_, fault)| !report.mentions(fault) && fault.reason() != RECORD_BY_HAND)
        .collect();
    for (object, fault) in remaining {
        report.fail(&object.to_string(), fault);
    }
}
