//! What can be told of a route's paths without a request.

use crate::model::matcher::{Matcher, PathMatch};
use crate::model::pattern;
use percent_encoding::percent_decode;
use regex_syntax::hir::{Class, Hir, HirKind};
use std::collections::BTreeSet;

pub struct Shape {
    /// How all of its paths begin, decoded and in lower case.
    pub start: Vec<u8>,
    /// It is a regular expression that may take a path for what follows a `;` or an escape, as
    /// `.*\.css` takes `/admin;.css`.
    pub is_gullible: bool,
}

impl Shape {
    pub fn of(matcher: &Matcher) -> Self {
        let mut start = Vec::new();
        let mut is_gullible = false;
        match &matcher.path {
            PathMatch::Exact(text) | PathMatch::Segments(text) | PathMatch::StartsWith(text) => {
                start.extend(text.bytes());
            }
            PathMatch::Regex(text) => match pattern::tree(text) {
                Some(tree) => {
                    add_start(&tree, &mut start);
                    is_gullible = !is_plain_but_for_its_end(&tree);
                }
                None => is_gullible = true,
            },
            PathMatch::Fallback => {}
        }
        if let Some(within) = &matcher.within
            && within.len() > start.len()
        {
            start = within.clone().into_bytes();
        }
        Self {
            start: folded(&start),
            is_gullible,
        }
    }

    pub fn may_reach(&self, prefix: &str) -> bool {
        overlap(&self.start, &folded(prefix.as_bytes()))
    }

    pub fn may_meet(&self, other: &Self) -> bool {
        overlap(&self.start, &other.start)
    }
}

fn overlap(first: &[u8], second: &[u8]) -> bool {
    first.starts_with(second) || second.starts_with(first)
}

fn folded(text: &[u8]) -> Vec<u8> {
    let decoded = percent_decode(text);
    decoded.map(|byte| byte.to_ascii_lowercase()).collect()
}

/// Adds the text with which every match begins. Returns whether that is all of the match.
fn add_start(tree: &Hir, start: &mut Vec<u8>) -> bool {
    match tree.kind() {
        HirKind::Empty | HirKind::Look(_) => true,
        HirKind::Literal(literal) => {
            start.extend(&literal.0);
            true
        }
        HirKind::Class(class) => {
            let bytes = bytes_of(class);
            let letters: BTreeSet<u8> = bytes.iter().map(u8::to_ascii_lowercase).collect();
            let is_one_letter = letters.len() == 1;
            if is_one_letter {
                start.extend(letters);
            }
            is_one_letter
        }
        HirKind::Capture(capture) => add_start(&capture.sub, start),
        HirKind::Concat(parts) => parts.iter().all(|part| add_start(part, start)),
        HirKind::Repetition(_) | HirKind::Alternation(_) => false,
    }
}

/// Whether it takes no `;` or escape that it does not name, except in a final `.*`.
fn is_plain_but_for_its_end(tree: &Hir) -> bool {
    match tree.kind() {
        _ if takes_any_rest(tree) => true,
        HirKind::Capture(capture) => is_plain_but_for_its_end(&capture.sub),
        HirKind::Repetition(optional) if optional.max == Some(1) => {
            is_plain_but_for_its_end(&optional.sub)
        }
        HirKind::Alternation(choices) => choices.iter().all(is_plain_but_for_its_end),
        HirKind::Concat(parts) => {
            let mut backwards = parts.iter().rev().skip_while(|part| takes_any_rest(part));
            backwards.next().is_none_or(is_plain_but_for_its_end) && backwards.all(is_plain)
        }
        _ => is_plain(tree),
    }
}

fn takes_any_rest(tree: &Hir) -> bool {
    match tree.kind() {
        HirKind::Look(_) => true,
        HirKind::Capture(capture) => takes_any_rest(&capture.sub),
        HirKind::Repetition(repetition) => {
            repetition.min == 0 && repetition.max.is_none() && is_any_character(&repetition.sub)
        }
        _ => false,
    }
}

fn is_plain(tree: &Hir) -> bool {
    match tree.kind() {
        HirKind::Class(class) => {
            let bytes = bytes_of(class);
            !bytes.contains(&b'%') && !bytes.contains(&b';')
        }
        other => other.subs().iter().all(is_plain),
    }
}

pub fn is_any_character(tree: &Hir) -> bool {
    let HirKind::Class(class) = tree.kind() else {
        return false;
    };
    let bytes = bytes_of(class);
    (b'!'..=b'~').all(|byte| bytes.contains(&byte))
}

pub fn bytes_of(class: &Class) -> BTreeSet<u8> {
    match class {
        Class::Bytes(class) => {
            let ranges = class.iter();
            ranges
                .flat_map(|range| range.start()..=range.end())
                .collect()
        }
        Class::Unicode(class) => {
            let has = |byte: &u8| {
                let mut ranges = class.iter();
                ranges.any(|range| (range.start()..=range.end()).contains(&char::from(*byte)))
            };
            (0..=u8::MAX).filter(has).collect()
        }
    }
}
