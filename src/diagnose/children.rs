//! What follows from the pods' own answers: whether nodes, clocks, Envoy and cloudflared are well, and
//! whether each pod serves what the cluster says.

use super::finding::{Finding, age, as_recorded};
use super::inside::{Inside, PodAnswer};
use crate::api::edge_pod::Stage;
use crate::controller::View;
use crate::handoff::proxy_name;
use crate::inspection::route_digests;
use crate::model::child::{Child, ChildState};
use crate::model::fault::{DiagnosisFault, PathFault, Trouble, WayOut};
use crate::model::{Fault, Key};
use itertools::Itertools;

/// Access's tokens allow for a minute.
const MAX_CLOCK_ERROR_SECONDS: i64 = 60;
/// A pod whose routes have changed more lately than this is still following the cluster.
const SECONDS_TO_FOLLOW: u64 = 3;

pub struct Pods<'a> {
    pub view: &'a View,
    pub inside: &'a Inside,
    /// Whether a request from outside has failed to get through Cloudflare.
    pub has_visit_failed: bool,
}

/// The children as the EdgePod's status has them.
pub fn recorded(view: &View) -> impl Iterator<Item = &Child> {
    let installs = view.snapshot.installs.values();
    let statuses = installs.filter_map(|install| install.status.as_ref());
    statuses.flat_map(|status| &status.children)
}

pub fn recorded_fault(child: &Child) -> Fault {
    as_recorded(PathFault::of_child(child).into(), &child.since)
}

impl Pods<'_> {
    /// Each check that applies, in the order in which a fault of one would cause the next to fail.
    pub fn checks(&self) -> Vec<(&'static str, Finding)> {
        let checks = [
            ("nodes", self.nodes()),
            ("pods answer", Some(self.pods_answer())),
            ("clock", self.clock()),
            ("Envoy", self.envoy()),
            ("cloudflared", self.cloudflared()),
            ("pods are up to date", self.up_to_date()),
        ];
        let applies = |(name, finding): (_, Option<_>)| Some((name, finding?));
        checks.into_iter().filter_map(applies).collect()
    }

    /// A kubelet that cannot be reached is no fault by itself. Something else on its node must be
    /// silent too.
    fn nodes(&self) -> Option<Finding> {
        let inside = self.inside;
        let trials = self.answers().flat_map(|pod| pod.seen.trials.values());
        let mut endpoints = trials.flat_map(|trial| &trial.endpoints);
        let has_lost_endpoint =
            endpoints.any(|endpoint| matches!(endpoint.trouble, Some(Trouble::Unreachable(_))));
        let node = inside.silent_nodes.iter().find(|node| {
            has_lost_endpoint || inside.unanswered.iter().any(|pod| pod.node == **node)
        })?;
        Some(Finding::failed(PathFault::NodeDown { node: node.clone() }))
    }

    fn pods_answer(&self) -> Finding {
        let Some(first) = self.inside.unanswered.first() else {
            let names = self.answers().map(|pod| &pod.seen.pod).join(", ");
            if names.is_empty() {
                return Finding::Unknown("no pod is running that could be asked".into());
            }
            return Finding::Ok(names);
        };
        let why = first.why.clone();
        match &first.pod {
            None => Finding::failed(DiagnosisFault::NoAnswerInPod { why }),
            Some(pod) => Finding::Unknown(format!("pod {pod} cannot be asked by exec: {why}")),
        }
    }

    /// Only a clock that has broken TLS is known to be the wrong one of the two.
    fn clock(&self) -> Option<Finding> {
        let mut answers = self.answers();
        let pod = answers.find(|pod| pod.clock_lead.abs() > MAX_CLOCK_ERROR_SECONDS)?;
        let fault = PathFault::ClockWrong {
            machine: format!("this machine, or of the node of pod {},", pod.seen.pod),
            evidence: format!("they are {} s apart", pod.clock_lead.abs()),
        };
        Some(Finding::Warning(fault.into()))
    }

    fn envoy(&self) -> Option<Finding> {
        let tried = self.tried().filter(|(_, child)| child.is_envoy());
        let tried = tried.map(|(_, child)| self.judge(child, PathFault::of_child(child)));
        Finding::worst(tried.chain(self.untried(Child::is_envoy)))
    }

    fn cloudflared(&self) -> Option<Finding> {
        let mut findings = Vec::new();
        for (pod, child) in self.tried().filter(|(_, child)| !child.is_envoy()) {
            let closed_way = pod.seen.way_out.clone();
            let closed_way = closed_way.filter(|way| !matches!(way, WayOut::Open { .. }));
            let uplink_down = closed_way.map(|way_out| PathFault::UplinkDown {
                pod: child.pod.clone(),
                way_out,
            });
            findings.push(match uplink_down {
                // cloudflared takes some seconds to notice.
                Some(fault) if child.is_running() && self.has_visit_failed => {
                    Finding::failed(fault)
                }
                Some(fault) => self.judge(child, fault),
                None => self.judge(child, PathFault::of_child(child)),
            });
        }
        findings.extend(self.answers().filter_map(|pod| self.cut_off(pod)));
        findings.extend(self.untried(|child| !child.is_envoy()));
        Finding::worst(findings)
    }

    /// A child that takes no request harms no one while another pod's does its work.
    fn judge(&self, child: &Child, fault: PathFault) -> Finding {
        if child.is_running() {
            Finding::Ok(String::new())
        } else if self.is_covered(child) {
            Finding::Warning(fault.into())
        } else {
            Finding::failed(fault)
        }
    }

    /// What is recorded of another pod counts only while visits get through.
    fn is_covered(&self, child: &Child) -> bool {
        use ChildState::{Disconnected, NoUplink, Starting};
        let tried = self.tried().map(|(_, other)| other);
        let recorded = self.only_recorded().filter(|_| !self.has_visit_failed);
        let mut others = tried.chain(recorded);
        matches!(child.state, Starting | Disconnected | NoUplink)
            && others.any(|other| other.tunnel == child.tunnel && other.is_running())
    }

    fn cut_off(&self, pod: &PodAnswer) -> Option<Finding> {
        let proxy = pod.proxy_name.as_ref()?;
        let fault = Fault::from(PathFault::ProxyCutOff {
            pod: pod.seen.pod.clone(),
            why: pod.seen.hindrance.clone()?,
        });
        // While proxies are proving, the edge pod still serves the tunnel. So a proxy that has not
        // joined it cannot be the reason why a visit failed.
        let mut children = pod.seen.children.iter();
        let has_joined = children.any(|child| !child.is_envoy() && child.is_running());
        let is_relied_on = has_joined || !self.is_proving(proxy);
        if self.has_visit_failed && is_relied_on {
            return Some(Finding::Failed(fault));
        }
        Some(Finding::Warning(fault))
    }

    fn is_proving(&self, proxy: &Key) -> bool {
        let mut tunnels = self.view.handoff.tunnels.iter();
        tunnels.any(|tunnel| tunnel.stage == Stage::Proving && proxy_name(&tunnel.key()) == *proxy)
    }

    /// The children of pods that have not answered, as the status has them.
    fn only_recorded(&self) -> impl Iterator<Item = &Child> {
        recorded(self.view).filter(|child| {
            let name = child.pod.rsplit('/').next();
            !self.answers().any(|pod| name == Some(&pod.seen.pod))
        })
    }

    fn untried(&self, is_wanted: fn(&Child) -> bool) -> impl Iterator<Item = Finding> {
        let untried = self.only_recorded().filter(move |child| is_wanted(child));
        untried.map(|child| {
            let has_stand_in = self.tried().next().is_some() || self.is_covered(child);
            let seems_harmless = has_stand_in && !self.has_visit_failed;
            if child.is_running() || seems_harmless {
                let age = age(&child.since);
                Finding::Unknown(format!("as recorded {age} ago, {child}"))
            } else {
                Finding::Failed(recorded_fault(child))
            }
        })
    }

    /// A pod that has lost the API server, or missed a restore of etcd, goes on serving what it had.
    fn up_to_date(&self) -> Option<Finding> {
        let wanted = route_digests(&self.view.whole);
        let mut findings = Vec::new();
        for seen in self.answers().map(|pod| &pod.seen) {
            let mut served = seen.routes.iter();
            let stale = served.find(|(tunnel, digest)| wanted.get(*tunnel) != Some(digest));
            let Some((tunnel, _)) = stale else {
                findings.push(Finding::Ok(String::new()));
                continue;
            };
            let excuse = if seen.version != env!("CARGO_PKG_VERSION") {
                "is of another release than this command"
            } else if !self.view.snapshot.verdicts.rejected.is_empty() {
                "keeps the last good version of what Envoy refused"
            } else if seen.unchanged_for < SECONDS_TO_FOLLOW {
                "is in the middle of a change"
            } else {
                findings.push(Finding::failed(PathFault::OutOfDate {
                    pod: seen.pod.clone(),
                    tunnel: tunnel.clone(),
                    why: seen.hindrance.clone(),
                }));
                continue;
            };
            findings.push(Finding::Unknown(format!("pod {} {excuse}", seen.pod)));
        }
        Finding::worst(findings)
    }

    fn answers(&self) -> impl Iterator<Item = &PodAnswer> {
        self.inside.answers.iter()
    }

    fn tried(&self) -> impl Iterator<Item = (&PodAnswer, &Child)> {
        self.answers()
            .flat_map(|pod| pod.seen.children.iter().map(move |child| (pod, child)))
    }
}
