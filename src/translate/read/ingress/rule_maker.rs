//! Makes single rules for one Ingress, with what its annotations ask of all of them.

use super::patterns::{all_below, literal_prefix};
use super::strrl::Options;
use super::written::WrittenPath;
use crate::model::Fault;
use crate::model::fault::IngressFault;
use crate::model::matcher::Matcher;
use crate::model::route::{Action, Forward, Rule};
use crate::model::upstream::Upstream;
use crate::translate::read::offer::Offerer;
use crate::translate::read::policies::traefik::Router;
use crate::translate::read::reader::Reader;
use std::rc::Rc;
use std::sync::Arc;

pub struct RuleMaker<'a> {
    pub ingress: &'a Rc<Offerer>,
    pub options: &'a Options,
    pub router: &'a Router,
}

impl RuleMaker<'_> {
    /// Numbers the rules of one host, and applies Traefik's annotations to them.
    pub fn finish(&self, reader: &mut Reader, rules: Vec<Rule>) -> Vec<Arc<Rule>> {
        let numbered = rules.into_iter().enumerate();
        numbered
            .flat_map(|(position, rule)| self.router.apply(reader, Rule { position, ..rule }))
            .map(Arc::new)
            .collect()
    }

    pub fn rule(&self, matcher: Matcher, action: Action) -> Rule {
        let ingress = self.ingress;
        Rule::new(ingress.source.clone(), ingress.created, matcher, action)
    }

    /// A backend that cannot be used is reported, and answers 503.
    pub fn forward(&self, reader: &mut Reader, upstream: Result<Upstream, Fault>) -> Action {
        match upstream {
            Ok(upstream) => Action::Forward(Forward {
                host: self.options.host_header.clone(),
                ..Forward::to(upstream)
            }),
            Err(fault) => {
                reader.fault(&self.ingress.source, fault);
                Action::Respond(503)
            }
        }
    }

    /// Stands in for a guarded path that cannot be read, so that no wider rule gets its requests.
    pub fn closed_rule(&self, reader: &mut Reader, path: &WrittenPath) -> Rule {
        let prefix = literal_prefix(path.text);
        let matcher = all_below(&prefix, path.text);
        reader.fault(&self.ingress.source, IngressFault::PrefixClosed { prefix });
        self.closed(matcher)
    }

    pub fn closed(&self, matcher: Matcher) -> Rule {
        self.rule(matcher, Action::Respond(503)).closed()
    }
}
