//! A tunnel's model, and the differences that have led to it.

use crate::handoff::wire::{ModelReply, ModelRequest};
use crate::model::difference::Difference;
use crate::model::{Model, fingerprint};
use std::sync::Arc;

/// A proxy that is further behind is sent the whole model.
const STEPS_KEPT: usize = 8;

pub struct VersionedModel {
    pub(super) version: u64,
    pub(super) model: Arc<Model>,
    /// The oldest is first, and the last ends at `model`.
    steps: Vec<Step>,
}

#[derive(Clone)]
struct Step {
    from_version: u64,
    difference: Arc<Difference>,
}

impl VersionedModel {
    pub(super) fn new(model: Model) -> Self {
        Self {
            version: fingerprint(&model),
            model: Arc::new(model),
            steps: Vec::new(),
        }
    }

    /// Takes the place of the model that was handed out before.
    pub(super) fn succeed(&mut self, last: &Self) {
        self.steps.clone_from(&last.steps);
        if self.version == last.version {
            return;
        }
        if self.steps.len() == STEPS_KEPT {
            self.steps.remove(0);
        }
        self.steps.push(Step {
            from_version: last.version,
            difference: Arc::new(Difference::between(&last.model, &self.model)),
        });
    }

    pub(super) fn reply_to(&self, request: &ModelRequest) -> ModelReply {
        let mut reply = ModelReply {
            version: self.version,
            ..ModelReply::default()
        };
        if request.known == self.version {
            return reply;
        }
        let mut steps = self.steps.iter();
        let first_missed = steps.rposition(|step| step.from_version == request.known);
        match first_missed {
            Some(first) if request.reads_everything() => {
                let missed = self.steps[first..].iter();
                reply.differences = missed.map(|step| step.difference.clone()).collect();
            }
            _ => reply.model = Some(request.restrict(self.model.clone())),
        }
        reply
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::hostname::Host;
    use crate::model::matcher::Matcher;
    use crate::model::route::{Action, Route, Rule};
    use crate::model::{Key, Kind, Listener, Origin};

    fn with_routes(count: usize) -> Model {
        let tunnel = Key::new("shop", "main").of(Kind::CloudflareTunnel);
        let mut listener = Listener::new(tunnel, Origin::Loopback(1));
        for number in 0..count {
            let source = Key::new("shop", &format!("{number:04}")).of(Kind::Ingress);
            let rule = Rule::new(source, 0, Matcher::default(), Action::Respond(200));
            listener.routes.push(Route::new(Host::any(), rule.into()));
        }
        Model {
            listeners: [("tunnel".into(), listener)].into(),
            ..Model::default()
        }
    }

    /// The last of a row of models with these numbers of routes.
    fn after(counts: impl IntoIterator<Item = usize>) -> VersionedModel {
        let mut last = VersionedModel::new(Model::default());
        for count in counts {
            let mut next = VersionedModel::new(with_routes(count));
            next.succeed(&last);
            last = next;
        }
        last
    }

    #[test]
    fn a_proxy_is_sent_the_differences_that_it_has_missed_unless_it_is_far_behind() {
        let current = after([1, 2, 3, 4, 5, 5, 6, 7, 6, 8, 9]);
        // The routes that a proxy has, and how many differences it is sent.
        for (count, differences) in [(8, 1), (6, 2), (7, 3), (3, 7), (2, 8), (1, 0)] {
            let known = with_routes(count);
            let reply = current.reply_to(&ModelRequest::after(fingerprint(&known)));
            assert_eq!(reply.differences.len(), differences, "{count}");
            let model = reply.into_model(Some(known.into()));
            assert_eq!(model.as_ref(), Some(&current.model), "{count}");
        }
    }

    #[test]
    fn an_older_proxy_is_sent_the_whole_model() {
        let request = ModelRequest {
            reads_differences: false,
            ..ModelRequest::after(fingerprint(&with_routes(1)))
        };
        let reply = after([1, 2]).reply_to(&request);
        assert!(reply.differences.is_empty());
        assert_eq!(reply.model.as_deref(), Some(&with_routes(2)));
    }

    #[test]
    fn one_more_route_among_a_thousand_takes_under_a_kibibyte() {
        let request = ModelRequest::after(fingerprint(&with_routes(1000)));
        let reply = after([1000, 1001]).reply_to(&request);
        let bytes = serde_json::to_vec(&reply).unwrap().len();
        assert!(bytes < 1024, "{bytes}");
    }
}
