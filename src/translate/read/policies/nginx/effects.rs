//! What both annotations and directives can ask to have done to a request and its response.

use super::values::{self, expected};
use super::variables::Text;
use crate::model::policy::{Answer, Rewrite, Template, UrlRedirect};
use crate::model::route::{Action, HeaderEdit, Rule};
use crate::model::{Fault, Key};
use crate::translate::read::ingress::written::WrittenPath;
use std::time::Duration;

#[derive(Default)]
pub struct Effects {
    pub request: Vec<Edit>,
    pub response: Vec<Edit>,
    host: Option<Text>,
    pub redirects: Vec<UrlRedirect>,
    pub rewrite: Option<Rewrite>,
    pub answer: Option<Answer>,
    /// 0 is no limit.
    pub max_body: Option<u64>,
    silence: Option<Duration>,
}

pub enum Edit {
    Set(String, Text),
    Add(String, Text),
    Remove(String),
}

impl Edit {
    /// In nginx, an empty value removes the header.
    pub fn set(name: &str, value: &str) -> Result<Self, Fault> {
        let name = values::header_name(name)?;
        if value.is_empty() {
            return Ok(Self::Remove(name));
        }
        Ok(Self::Set(name, Text::parse(value)?))
    }

    fn apply(
        &self,
        fill: impl Fn(&Text) -> Template,
        fixed: &mut Vec<HeaderEdit>,
        varying: &mut Vec<(String, Template)>,
    ) {
        let (name, text) = match self {
            Self::Set(name, text) | Self::Add(name, text) => (name.clone(), text),
            Self::Remove(name) => return fixed.push(HeaderEdit::Remove(name.clone())),
        };
        let value = fill(text);
        match (self, value.as_fixed()) {
            (Self::Add(..), Some(value)) => fixed.push(HeaderEdit::Add(name, value)),
            (_, Some(value)) => fixed.push(HeaderEdit::Set(name, value)),
            (_, None) => varying.push((name, value)),
        }
    }
}

impl Effects {
    pub fn set_host(&mut self, written: &str) -> Result<(), Fault> {
        let is_host_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:[]${}".contains(&byte);
        if written.is_empty() || !written.bytes().all(is_host_byte) {
            return Err(expected("a host, with or without a port"));
        }
        self.host = Some(Text::parse(written)?);
        Ok(())
    }

    /// nginx has a limit for each direction, and Envoy one for both. The longest holds.
    pub fn allow_silence(&mut self, time: Duration) {
        self.silence = self.silence.max(Some(time));
    }

    /// Adds these effects to those that the rule has. The first answer stays, as in nginx.
    pub fn apply(&self, rule: &mut Rule, ingress: &Key, path: Option<&WrittenPath>) {
        let fill = |text: &Text| text.fill(ingress, path);
        let mut edits = std::mem::take(&mut rule.edits);
        let host = self.host.as_ref().map(fill);
        let fixed_host = host.as_ref().and_then(Template::as_fixed);
        if let (Action::Forward(forward), Some(_)) = (&mut rule.action, &host) {
            forward.host.clone_from(&fixed_host);
        }

        let policy = rule.policy_mut();
        if host.is_some() {
            policy.host = host.filter(|_| fixed_host.is_none());
        }
        for edit in &self.request {
            edit.apply(fill, &mut edits.request, &mut policy.request_headers);
        }
        for edit in &self.response {
            edit.apply(fill, &mut edits.response, &mut policy.response_headers);
        }
        if policy.answer.is_none() {
            policy.url_redirects.extend_from_slice(&self.redirects);
            policy.answer.clone_from(&self.answer);
        }
        policy.rewrites.extend(self.rewrite.clone());
        if let Some(bytes) = self.max_body {
            policy.max_body = Some(bytes).filter(|bytes| *bytes > 0);
        }
        policy.idle_timeout = policy.idle_timeout.max(self.silence);
        rule.edits = edits;
    }
}
