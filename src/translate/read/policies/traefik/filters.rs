//! The Middlewares that a rule of an HTTPRoute or a GRPCRoute names in ExtensionRef filters.

use super::follow;
use super::walk::{Walk, waiver};
use crate::api::gateway::{Filter, RouteRule};
use crate::model::Key;
use crate::model::fault::TraefikFault;
use crate::model::hostname::Host;
use crate::model::route::Rule;
use crate::translate::read::reader::Reader;
use crate::translate::snapshot::RouteView;
use std::sync::Arc;

/// `rules` are what `written` has come to without its Middlewares.
pub fn apply_filters(
    reader: &mut Reader,
    route: &RouteView,
    written: &RouteRule,
    rules: Vec<Arc<Rule>>,
) -> Vec<Arc<Rule>> {
    let of_backends = || written.backend_refs.iter().flat_map(|to| &to.filters);
    let mut all_filters = written.filters.iter().chain(of_backends());
    if !all_filters.any(|filter| filter.middleware().is_some()) {
        return rules;
    }

    let hosts = hosts(route);
    let mut walk = Walk::new(reader, &route.source, &hosts);
    for filter in &written.filters {
        if let Some(name) = filter.middleware() {
            follow::middleware(&mut walk, &Key::new(&route.source.key.namespace, name));
        } else if filter.url_rewrite.is_some() {
            walk.stack.has_new_path = true;
        }
    }
    for name in of_backends().filter_map(Filter::middleware) {
        walk.close(&waiver(name), TraefikFault::OnBackend);
    }
    let rules = rules.into_iter().map(Arc::unwrap_or_clone);
    let applied = rules.flat_map(|rule| walk.stack.apply(rule));
    applied.map(Arc::new).collect()
}

fn hosts(route: &RouteView) -> Vec<Host> {
    if route.spec.hostnames.is_empty() {
        return vec![Host::any()];
    }
    let names = route.spec.hostnames.iter();
    names.flat_map(|name| Host::parse(Some(name))).collect()
}
