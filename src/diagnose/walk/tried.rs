//! The evidence that one attempt has brought, and how far each piece of it can be believed.

use crate::diagnose::attempt::{Attempt, PodTrial};
use crate::diagnose::finding::Finding;
use crate::diagnose::row::Row;
use crate::inspection::Endpoint;
use crate::inspection::answer::{Answer, NO_ORIGIN, Reply};
use crate::model::child::Child;

pub struct Tried<'a> {
    pub row: &'a Row,
    pub attempt: &'a Attempt,
}

pub fn not_reached() -> Finding {
    Finding::Unknown("no request has got this far".into())
}

impl Tried<'_> {
    /// With no request to answer, a server cannot say who it is.
    pub fn has_met_cloudflare(&self) -> bool {
        let has_no_request = self.attempt.target.path.is_none();
        !self.resolves_to_lan() && (has_no_request || self.outside().is_some())
    }

    /// On the LAN only the plain port is asked, and its redirect comes before guard and app.
    pub fn is_sent_to_https(&self, status: u16) -> bool {
        self.attempt.target.tunnel.is_none() && matches!(status, 301 | 308)
    }

    /// The LAN's DNS may answer the hostname with a node's address.
    pub fn resolves_to_lan(&self) -> bool {
        let resolved = self.attempt.visit.as_ref().and_then(|visit| visit.resolved);
        resolved.is_some_and(|address| match address.ip() {
            std::net::IpAddr::V4(ip) => ip.is_private(),
            std::net::IpAddr::V6(ip) => ip.is_unique_local(),
        })
    }

    /// The reply to the visit, unless it shows that another server than Cloudflare gave it.
    pub fn outside(&self) -> Option<&Reply> {
        let reply = self.attempt.visit.as_ref()?.reply()?;
        let is_cloudflares = reply.answer().is_none_or(|answer| answer.is_by_cloudflare);
        is_cloudflares.then_some(reply)
    }

    /// The answer to the visit, if the edge has passed the request on.
    pub fn through_tunnel(&self) -> Option<&Answer> {
        let answer = self.outside()?.answer()?;
        let may_be_access = self.attempt.expected.has_login && matches!(answer.status, 401 | 403);
        let is_stopped = answer.is_stopped_at_edge || may_be_access || answer.status == NO_ORIGIN;
        (!is_stopped).then_some(answer)
    }

    /// What came of the requests that Envoy took.
    pub fn inside_replies(&self) -> impl Iterator<Item = &Reply> {
        let trials = self.attempt.trials.iter();
        let replies = trials.filter_map(|pod| pod.trial.reply.as_ref());
        replies.filter(|reply| !matches!(reply, Reply::Failed(_)))
    }

    pub fn inside_answers(&self) -> impl Iterator<Item = &Answer> {
        self.inside_replies().filter_map(Reply::answer)
    }

    pub fn answers(&self) -> impl Iterator<Item = &Answer> {
        self.inside_answers().chain(self.through_tunnel())
    }

    pub fn children(&self) -> impl Iterator<Item = &Child> {
        self.attempt.trials.iter().flat_map(|pod| &pod.children)
    }

    pub fn endpoints(&self) -> impl Iterator<Item = (&str, &Endpoint)> {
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
