//! What a request for one host is tried against, in order.
//!
//! ```text
//! the host's routes        its lineup, with a login for /admin alone
//!
//! /  ─▶ shop               a hidden `..`                ─▶ 400      a fence
//!                          / within /admin, with login  ─▶ shop
//!                          //admin, /ADMIN, /admin;x …  ─▶ 400      a fence
//!                          /                            ─▶ shop
//! ```
//!
//! It follows from the routes alone, and is worked out where they are encoded. So it holds for
//! whichever mix of present and last good versions is served. `fences` says where a fence goes, and
//! `spellings` what it refuses. A host whose paths are all guarded alike has only its routes.

mod fences;
mod shape;
pub mod spellings;

use super::matcher::{Matcher, PathMatch};
use super::path_set::PathSet;
use super::route::{Guard, Route};
use shape::Shape;
use std::borrow::Cow;
use std::sync::Arc;

#[derive(Clone)]
pub struct Step<'a> {
    pub route: Cow<'a, Route>,
    /// The login that it demands. The route's own `guard` no longer counts.
    pub login: Option<&'a Guard>,
    /// An Access policy guards other paths of the host, and leaves this one out.
    pub is_exempt: bool,
}

impl Step<'_> {
    /// No user can have a header matched whose name starts with a colon.
    pub fn is_fence(&self) -> bool {
        let mut headers = self.route.rule.matcher.headers.iter();
        headers.any(|(name, _)| name == ":path")
    }
}

/// `login` is the host's, which replaces that of each route.
pub fn lineup<'a>(login: Option<&'a Guard>, routes: &[&'a Route]) -> Vec<Step<'a>> {
    let mut routes = routes.to_vec();
    routes.sort_by(|first, second| first.precedence(second));
    let mut steps = Vec::with_capacity(routes.len());
    for route in routes {
        let step = Step {
            route: Cow::Borrowed(route),
            login: login.or(route.guard.as_deref()),
            is_exempt: false,
        };
        let Some(closed) = &route.closed_paths else {
            add_by_login(step, &mut steps);
            continue;
        };
        for (mut piece, is_closed) in split(&step, &closed.paths) {
            if is_closed {
                let route = piece.route.to_mut();
                route.is_closed = true;
                route.rule = route.rule.refusing(closed.status);
            } else {
                piece.is_exempt = true;
            }
            add_by_login(piece, &mut steps);
        }
    }
    fences::put_up(steps)
}

/// A matcher with no pattern of a user's and no other condition, which takes at least what
/// `matcher` does.
pub fn by_path_alone(matcher: &Matcher) -> Matcher {
    let within = matcher.within.as_deref().map(PathMatch::segments);
    let path = match (&matcher.path, within) {
        (PathMatch::Exact(_), _) => matcher.path.clone(),
        (_, Some(within)) if matcher.path.may_cover(&within) => return Matcher::for_path(within),
        (PathMatch::Regex(text), _) => PathMatch::Regex(same_start(matcher, text)),
        (path, _) => path.clone(),
    };
    Matcher {
        ranks_as: matcher.ranks_as,
        ..Matcher::for_path(path)
    }
}

/// A regular expression for all paths that begin as those of the matcher's `pattern` do.
fn same_start(matcher: &Matcher, pattern: &str) -> String {
    // The start comes decoded, and would not match an escape.
    if pattern.contains('%') {
        return ".*".into();
    }
    let start = Shape::of(matcher).start.into_iter();
    let start = String::from_iter(start.take_while(u8::is_ascii_graphic).map(char::from));
    format!("(?i){}.*", regex_syntax::escape(&start))
}

fn add_by_login<'a>(step: Step<'a>, steps: &mut Vec<Step<'a>>) {
    let Some(guard) = step.login.filter(|guard| !guard.paths.is_everything()) else {
        steps.push(step);
        return;
    };
    for (mut piece, needs_login) in split(&step, &guard.paths) {
        if !needs_login {
            piece.login = None;
            piece.is_exempt = true;
        }
        steps.push(piece);
    }
}

/// Cuts a step along the borders of `paths`. Each piece comes with whether it is in the set.
fn split<'a>(step: &Step<'a>, paths: &PathSet) -> Vec<(Step<'a>, bool)> {
    let matcher = &step.route.rule.matcher;
    let shape = Shape::of(matcher);
    let mut pieces = Vec::new();
    for (prefix, is_in) in paths.borders() {
        if lies_below(matcher, prefix) {
            pieces.push((step.clone(), is_in));
            break;
        }
        if shape.may_reach(prefix) && may_narrow(matcher, prefix) {
            let mut piece = step.clone();
            let rule = Arc::make_mut(&mut piece.route.to_mut().rule);
            rule.matcher.within = Some(prefix.into());
            pieces.push((piece, is_in));
        }
    }
    pieces
}

/// Whether every request that the matcher takes is below the prefix.
fn lies_below(matcher: &Matcher, prefix: &str) -> bool {
    let border = PathMatch::segments(prefix);
    let by_path = match &matcher.path {
        PathMatch::Exact(_) | PathMatch::Segments(_) => border.may_cover(&matcher.path),
        PathMatch::StartsWith(text) => text != prefix && border.may_cover(&matcher.path),
        PathMatch::Regex(_) | PathMatch::Fallback => false,
    };
    let is_below = |within: &str| border.may_cover(&PathMatch::segments(within));
    prefix.is_empty() || by_path || matcher.within.as_deref().is_some_and(is_below)
}

/// Whether the prefix can take the place of the matcher's `within`, and so add no request.
fn may_narrow(matcher: &Matcher, prefix: &str) -> bool {
    let is_above = |within| PathMatch::segments(within).may_cover(&PathMatch::segments(prefix));
    matcher.within.as_deref().is_none_or(is_above)
}

#[cfg(test)]
mod tests;
