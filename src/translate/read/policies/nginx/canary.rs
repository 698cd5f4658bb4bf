//! A canary Ingress makes no rules of its own. Its backends join the rules of a main Ingress, and so
//! have that one's guards.
//!
//! ```text
//! header says always ─▶ canary      cookie says always ─▶ canary      the rest ─▶ by weight
//! header says never  ─▶ main        cookie says never  ─▶ main
//! ```

use super::paths::invalid_pattern;
use super::values::{self, expected};
use super::written::Written;
use crate::model::matcher::TextMatch;
use crate::model::policy::Affinity;
use crate::model::route::{Action, Destination, HeaderEdits, Rule};
use crate::model::upstream::Upstream;
use crate::model::{Fault, Key, pattern};
use crate::translate::read::ingress::written::WrittenPath;
use crate::translate::read::reader::Reader;
use std::rc::Rc;

const USUAL_TOTAL: u32 = 100;

pub struct Canary<'a> {
    pub written: Written<'a>,
    /// Each header that decides, in the order in which they are tried.
    choices: Vec<Choice>,
    weight: u32,
    total: u32,
    is_sticky: bool,
}

/// A canary's path, and the Ingress that it joins.
pub struct Attached<'a> {
    pub canary: Rc<Canary<'a>>,
    pub path: WrittenPath<'a>,
    pub main: &'a Key,
}

#[derive(Clone)]
struct Choice {
    header: String,
    value: TextMatch,
    side: Side,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Canary,
    Main,
}

impl Side {
    const BOTH: [Self; 2] = [Self::Canary, Self::Main];

    fn word(self) -> &'static str {
        match self {
            Self::Canary => "always",
            Self::Main => "never",
        }
    }
}

impl Attached<'_> {
    pub fn joins(&self, main: &Key, path: &WrittenPath) -> bool {
        self.main == main && is_same(&self.path, path)
    }
}

impl<'a> Canary<'a> {
    /// A value that cannot be read counts as true, so that a slip serves nothing without its main's
    /// guards.
    pub fn is_meant(reader: &mut Reader, written: &mut Written) -> bool {
        written.text("canary").is_some()
            && written.read(reader, "canary", values::flag) != Some(false)
    }

    pub fn read(reader: &mut Reader, mut written: Written<'a>) -> Self {
        let mut choices = by_header(reader, &mut written);
        if let Some(name) = written.read(reader, "canary-by-cookie", values::token) {
            choices.extend(by_cookie(&name));
        }
        let total = written.read(reader, "canary-weight-total", values::number);
        let total = total.unwrap_or_default().max(USUAL_TOTAL);
        let weight = written.read(reader, "canary-weight", values::number);
        let is_sticky = is_sticky(reader, &mut written);
        Self {
            written,
            choices,
            weight: weight.unwrap_or_default().min(total),
            total,
            is_sticky,
        }
    }

    /// The rules that take the place of `main`, in the order in which they are tried.
    pub fn split(&self, main: Rule, upstream: Upstream) -> Vec<Rule> {
        let Action::Forward(forward) = &main.action else {
            return vec![main];
        };
        let destination = |side, weight| Destination {
            upstream: match side {
                Side::Canary => Some(upstream.clone()),
                Side::Main => forward.destinations[0].upstream.clone(),
            },
            weight,
            edits: HeaderEdits::default(),
        };
        let rule = |destinations| {
            let mut rule = main.clone();
            if let Action::Forward(forward) = &mut rule.action {
                forward.destinations = destinations;
            }
            rule
        };

        let mut shares = vec![
            destination(Side::Canary, self.weight),
            destination(Side::Main, self.total - self.weight),
        ];
        shares.retain(|share| share.weight > 0);

        let mut rules = Vec::new();
        for choice in self.choices.clone() {
            let mut chosen = rule(vec![destination(choice.side, 1)]);
            chosen.matcher.headers.push((choice.header, choice.value));
            rules.push(chosen);
        }
        let mut by_weight = rule(shares);
        if !self.is_sticky
            && let Some(Affinity::Cookie(cookie)) = &mut by_weight.policy_mut().affinity
        {
            cookie.ignores_split = true;
        }
        rules.push(by_weight);
        rules
    }
}

pub fn is_sticky(reader: &mut Reader, written: &mut Written) -> bool {
    let is_sticky = written.read(reader, "affinity-canary-behavior", |text| match text {
        "sticky" => Ok(true),
        "legacy" => Ok(false),
        _ => Err(expected("sticky or legacy")),
    });
    is_sticky.unwrap_or(true)
}

pub fn is_same(one: &WrittenPath, other: &WrittenPath) -> bool {
    one.text == other.text && one.path_type == other.path_type
}

fn by_header(reader: &mut Reader, written: &mut Written) -> Vec<Choice> {
    let Some(header) = written.read(reader, "canary-by-header", values::header_name) else {
        return Vec::new();
    };
    let choice = |value, side| Choice {
        header: header.clone(),
        value,
        side,
    };
    let is_written = |name: &&str| written.text(name).is_some_and(|text| !text.is_empty());
    let deciding = ["canary-by-header-value", "canary-by-header-pattern"];
    let value = match deciding.into_iter().find(is_written) {
        Some(name @ "canary-by-header-value") => written.read(reader, name, |value| {
            Ok(TextMatch::Exact(values::line(value)?.into()))
        }),
        Some(name) => written.read(reader, name, anywhere),
        None => {
            let by_word = |side: Side| choice(TextMatch::Exact(side.word().into()), side);
            return Side::BOTH.map(by_word).into();
        }
    };
    Vec::from_iter(value.map(|value| choice(value, Side::Canary)))
}

fn anywhere(written: &str) -> Result<TextMatch, Fault> {
    let whole = format!(".*(?:{}).*", values::line(written)?);
    pattern::check(written).map_err(invalid_pattern)?;
    pattern::check(&whole).map_err(invalid_pattern)?;
    Ok(TextMatch::Regex(whole))
}

fn by_cookie(name: &str) -> [Choice; 2] {
    let name = regex_syntax::escape(name);
    Side::BOTH.map(|side| Choice {
        header: "cookie".into(),
        value: TextMatch::Regex(format!("(?:.*; *)?{name}={}(?:;.*)?", side.word())),
        side,
    })
}
