//! Keeps a less guarded route from taking a path that a backend would fold into a more guarded one.
//! A fence is a route that answers 400 to such spellings, and stands before the route that is
//! exposed to them.
//!
//! | Where                                                 | A fence refuses                    |
//! |-------------------------------------------------------|------------------------------------|
//! | a route comes after a more guarded one                | other spellings of that one's path |
//! | a route is less guarded than another of its host      | a hidden `..`                      |
//! | a regular expression comes before a more guarded path | whatever a backend might fold      |
//!
//! The owner's guards hold against every route. A guest's hold against its own namespace's, and its
//! fences take only requests that those routes would.

use super::shape::Shape;
use super::{Step, spellings};
use crate::model::fingerprint;
use crate::model::matcher::{Matcher, PathMatch, TextMatch};
use crate::model::route::{Action, Route, Rule};
use itertools::Itertools;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

const BAD_REQUEST: u16 = 400;
/// Comparing every route with every other would take too long on a host with more. There a fence
/// goes up wherever one might be needed.
const MAX_COMPARED: usize = 1000;
/// A guest's path that more routes are exposed to gets one fence for them all. That takes no more
/// from the owner than the guest could with a rule.
const MAX_CONFINED: usize = 8;

/// What a step asks of a request.
#[derive(PartialEq, Eq, Hash)]
enum Asks {
    /// The fingerprints of its login and its demands.
    These(BTreeSet<u64>),
    /// No request passes.
    TooMuch,
}

/// A step, with what is needed to compare it with the others.
struct Compared<'a> {
    place: usize,
    route: &'a Route,
    is_exempt: bool,
    asks: Asks,
    shape: Shape,
}

/// The steps of one host that a request can reach.
struct Comparison<'a> {
    steps: &'a [Compared<'a>],
    /// One step of each [`Compared::kind`].
    kinds: Vec<&'a Compared<'a>>,
}

struct Fence {
    /// The place of the step that it stands before.
    place: usize,
    route: Route,
}

pub fn put_up(steps: Vec<Step>) -> Vec<Step> {
    let mut fences = needed_by(&steps);
    if fences.is_empty() {
        return steps;
    }
    fences.sort_by_key(|fence| fence.place);
    let fences = fences.into_iter().map(|fence| {
        let step = Step {
            route: Cow::Owned(fence.route),
            login: None,
            is_exempt: false,
        };
        (fence.place, step)
    });
    let merged = fences.merge_by(steps.into_iter().enumerate(), |fence, step| {
        fence.0 <= step.0
    });
    merged.map(|(_, step)| step).collect()
}

fn needed_by(steps: &[Step]) -> Vec<Fence> {
    let reachable = steps
        .iter()
        .take_while_inclusive(|step| !takes_every_request(&step.route));
    let asks: Vec<Asks> = reachable.map(Asks::of).collect();
    if asks.iter().all_equal() && !steps.iter().any(|step| step.is_exempt) {
        return Vec::new();
    }
    let mut compared = Vec::new();
    for (place, (step, asks)) in steps.iter().zip(asks).enumerate() {
        compared.push(Compared {
            place,
            route: &step.route,
            is_exempt: step.is_exempt,
            asks,
            shape: Shape::of(&step.route.rule.matcher),
        });
    }
    let kinds = compared.iter().unique_by(|&step| step.kind()).collect();
    let host = Comparison {
        steps: &compared,
        kinds,
    };
    let mut fences = host.against_climbing();
    for step in &compared {
        fences.extend(host.around_guarded_path(step));
        fences.extend(host.before_gullible_pattern(step));
    }
    fences
}

fn takes_every_request(route: &Route) -> bool {
    let matcher = &route.rule.matcher;
    spellings::takes_every_path(&matcher.path)
        && *matcher == Matcher::for_path(matcher.path.clone())
        && !route.plain_only
        && !route.one_label
}

impl Comparison<'_> {
    fn is_large(&self) -> bool {
        self.steps.len() > MAX_COMPARED
    }

    /// Whether the step could be a way round any other's guard, whatever their paths.
    fn is_exposed(&self, step: &Compared) -> bool {
        self.kinds.iter().any(|other| other.exposes(step))
    }

    /// With a `..`, any path leads to any other. One fence does for all of the owner's routes.
    fn against_climbing(&self) -> Vec<Fence> {
        let mut owners_first = None;
        let mut fences = Vec::new();
        for step in self.steps.iter().filter(|step| step.is_open_ended()) {
            if !step.is_exempt && !self.is_exposed(step) {
                continue;
            }
            if step.is_rewritten() {
                fences.push(Fence::before(step).refusing([spellings::climbing_after_rewrite()]));
            } else if step.route.is_guests {
                fences.push(Fence::before(step).refusing([spellings::climbing()]));
            } else {
                owners_first.get_or_insert(step);
            }
        }
        if let Some(first) = owners_first {
            fences.push(Fence::at(first.place, first).refusing([spellings::climbing()]));
        }
        fences
    }

    /// A request that gets past the guarded step and still looks like its path is another spelling.
    fn around_guarded_path(&self, guarded: &Compared) -> Vec<Fence> {
        if !self.kinds.iter().any(|other| guarded.exposes(other)) {
            return Vec::new();
        }
        let fences = self.places_after(guarded);
        if fences.is_empty() {
            return fences;
        }
        let patterns = spellings::of(&guarded.route.rule.matcher);
        if patterns.is_empty() {
            return Vec::new();
        }
        let completed = |fence: Fence| fence.on_terms_of(guarded.route).refusing(patterns.clone());
        fences.into_iter().map(completed).collect()
    }

    /// Bare fences for the steps that could take another spelling of the guarded step's path.
    fn places_after(&self, guarded: &Compared) -> Vec<Fence> {
        let next = guarded.place + 1;
        if self.is_large() {
            return vec![Fence::at(next, guarded)];
        }
        let exposed: Vec<&Compared> = self.steps[next..]
            .iter()
            .filter(|later| guarded.exposes(later) && guarded.shape.may_meet(&later.shape))
            .collect();
        match exposed.first() {
            Some(first) if !guarded.route.is_guests || exposed.len() > MAX_CONFINED => {
                vec![Fence::at(first.place, guarded)]
            }
            _ => exposed.into_iter().map(Fence::before).collect(),
        }
    }

    /// Once a path is folded the expression may no longer match it, and a later step would.
    fn before_gullible_pattern(&self, step: &Compared) -> Option<Fence> {
        if !step.shape.is_gullible || !self.is_exposed(step) {
            return None;
        }
        let mut later = self.steps[step.place + 1..].iter();
        let is_needed = self.is_large()
            || later.any(|later| later.exposes(step) && later.shape.may_meet(&step.shape));
        is_needed.then(|| Fence::before(step).refusing([spellings::odd()]))
    }
}

impl Asks {
    fn of(step: &Step) -> Self {
        let rule = &step.route.rule;
        // A rule whose backend is missing answers 5xx too, and that guards nothing.
        let refuses = match own_answer(rule) {
            Some(400..500) => true,
            Some(500..) => rule
                .policy
                .as_ref()
                .is_some_and(|policy| policy.answer.is_some()),
            _ => false,
        };
        if step.route.is_closed || refuses {
            return Self::TooMuch;
        }
        let login = step.login.map(|guard| fingerprint(&guard.audience));
        let demands = rule.demands().iter().map(fingerprint);
        Self::These(demands.chain(login).collect())
    }

    fn is_more_than(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::TooMuch) => false,
            (Self::TooMuch, Self::These(_)) => true,
            (Self::These(guards), Self::These(others)) => !guards.is_subset(others),
        }
    }
}

/// The status with which the rule answers in place of a backend.
fn own_answer(rule: &Rule) -> Option<u16> {
    let policy = rule.policy.as_deref();
    if let Some(answer) = policy.and_then(|policy| policy.answer.as_ref()) {
        return Some(answer.status);
    }
    match &rule.action {
        Action::Forward(_) => None,
        Action::Redirect(redirect) => Some(redirect.status),
        Action::Respond(status) => Some(*status),
    }
}

impl Compared<'_> {
    fn namespace(&self) -> &str {
        &self.route.rule.source.key.namespace
    }

    fn has_backend(&self) -> bool {
        own_answer(&self.route.rule).is_none()
    }

    /// Whether it sends its backend paths that it does not name.
    fn is_open_ended(&self) -> bool {
        self.has_backend() && !matches!(self.route.rule.matcher.path, PathMatch::Exact(_))
    }

    fn is_rewritten(&self) -> bool {
        let policy = self.route.rule.policy.as_ref();
        policy.is_some_and(|policy| !policy.rewrites.is_empty())
    }

    /// All that [`Self::exposes`] goes by.
    fn kind(&self) -> (&Asks, bool, &str, bool) {
        let is_guests = self.route.is_guests;
        (&self.asks, is_guests, self.namespace(), self.has_backend())
    }

    /// Whether `other` would be a way round this step's guard.
    fn exposes(&self, other: &Self) -> bool {
        let has_a_say = !self.route.is_guests || self.namespace() == other.namespace();
        has_a_say && other.has_backend() && self.asks.is_more_than(&other.asks)
    }
}

impl Fence {
    /// A fence for the requests that the step would take.
    fn before(step: &Compared) -> Self {
        let route = Route {
            rule: step.route.rule.refusing(BAD_REQUEST),
            ..step.route.clone()
        };
        Self {
            place: step.place,
            route,
        }
    }

    /// A fence for every request that gets as far as `place`.
    fn at(place: usize, cause: &Compared) -> Self {
        let mut fence = Self::before(cause);
        fence.place = place;
        fence.route.one_label = false;
        fence.route.plain_only = false;
        *fence.matcher() = Matcher::default();
        fence
    }

    /// Narrows it to the requests that `guarded` would take but for their path.
    fn on_terms_of(mut self, guarded: &Route) -> Self {
        self.route.one_label |= guarded.one_label;
        self.route.plain_only |= guarded.plain_only;
        let terms = &guarded.rule.matcher;
        let matcher = self.matcher();
        if let Some(method) = &terms.method {
            let method = TextMatch::Exact(method.clone());
            matcher.headers.push((":method".into(), method));
        }
        matcher.headers.extend(terms.headers.iter().cloned());
        matcher.query.extend(terms.query.iter().cloned());
        matcher.grpc = matcher.grpc.or(terms.grpc);
        matcher.lots = matcher.lots.into_iter().chain(terms.lots).min();
        self
    }

    /// Narrows it to the targets that match all of `patterns`.
    fn refusing(mut self, patterns: impl IntoIterator<Item = String>) -> Self {
        for pattern in patterns {
            let condition = (":path".into(), TextMatch::Regex(pattern));
            self.matcher().headers.push(condition);
        }
        self
    }

    fn matcher(&mut self) -> &mut Matcher {
        &mut Arc::make_mut(&mut self.route.rule).matcher
    }
}
