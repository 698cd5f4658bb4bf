//! The rules of an Ingress: its paths, and its default backend.

use super::rule_maker::RuleMaker;
use super::strrl::Options;
use super::written::{WrittenPath, read_hosts};
use crate::model::hostname::Host;
use crate::model::route::Rule;
use crate::translate::read::offer::Offerer;
use crate::translate::read::policies::nginx::Survey;
use crate::translate::read::policies::probe;
use crate::translate::read::policies::traefik::Router;
use crate::translate::read::reader::Reader;
use k8s_openapi::api::networking::v1::IngressSpec;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

pub(super) fn by_host(
    reader: &mut Reader,
    nginx: &Survey,
    ingress: &Rc<Offerer>,
    spec: &IngressSpec,
    options: &Options,
) -> BTreeMap<Host, Vec<Arc<Rule>>> {
    let written = read_hosts(spec);
    for fault in written.invalid {
        reader.fault(&ingress.source, fault);
    }
    let mut hosts = BTreeMap::new();
    // A canary's backends are in the rules of its main Ingress.
    if nginx.is_canary(&ingress.source.key) {
        return hosts;
    }

    let router = &Router::read(reader, ingress);
    let maker = RuleMaker {
        ingress,
        options,
        router,
    };
    for (host, paths) in written.paths {
        if let Some(annotated) = nginx.rules(reader, &maker, &host, &paths) {
            for (host, rules) in annotated {
                hosts.insert(host, maker.finish(reader, rules));
            }
            continue;
        }
        let rules = paths.iter();
        let rules = rules
            .filter_map(|path| plain_rule(reader, &maker, &host, path))
            .collect();
        hosts.insert(host, maker.finish(reader, rules));
    }
    hosts
}

/// The rule for a path that none of ingress-nginx's annotations concerns.
fn plain_rule(
    reader: &mut Reader,
    maker: &RuleMaker,
    host: &Host,
    path: &WrittenPath,
) -> Option<Rule> {
    let source = &maker.ingress.source;
    let matcher = match maker.router.matcher(path) {
        Ok(matcher) => matcher,
        Err(fault) => {
            reader.fault(source, fault);
            let is_guarded = probe::is_guarded(reader, maker.ingress, host);
            return is_guarded.then(|| maker.closed_rule(reader, path));
        }
    };
    let mut upstream = path.upstream(reader, &source.key.namespace);
    if let Ok(upstream) = &mut upstream {
        maker.options.shape(&mut upstream.transport);
    }
    let action = maker.forward(reader, upstream);
    Some(maker.rule(matcher, action))
}
