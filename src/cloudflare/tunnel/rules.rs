//! The rules that Cloudflare keeps for a remotely managed tunnel. They have no place for a mark, so
//! the object's status keeps digests of the rules that edgepod wrote.

use super::{Run, Tunnel};
use crate::api::tunnel::TunnelMemory;
use crate::cloudflare::compare::items;
use crate::cloudflare::{Action, Change, Error, Journal, endpoints::TunnelCalls, error::found};
use crate::model::fault::CloudflareFault;
use crate::model::rules::Rules;
use crate::translate::serve::tunnel::RulesPlan;
use serde_json::{Value, json};

impl<J: Journal<TunnelMemory>> Run<'_, J> {
    pub(super) async fn sync_rules(
        &mut self,
        calls: TunnelCalls<'_>,
        tunnel: &mut Tunnel,
    ) -> Result<(), Error> {
        match &self.wanted.rules {
            RulesPlan::Set(rules) => self.set_rules(calls, tunnel, rules).await,
            RulesPlan::Unmanaged if !self.written_digests().is_empty() => {
                self.withdraw_rules(calls, tunnel).await
            }
            RulesPlan::Unmanaged | RulesPlan::Keep => Ok(()),
        }
    }

    async fn set_rules(
        &mut self,
        calls: TunnelCalls<'_>,
        tunnel: &mut Tunnel,
        rules: &Rules,
    ) -> Result<(), Error> {
        let current = self.read_rules(calls).await?;
        if current != *rules || !tunnel.is_remote() {
            let was_entered_for_us = self.memory.is_given() && rules.can_replace(&current);
            let loses_nothing = self.wrote(&current)
                || rules.has_effect_of(&current)
                || current.is_blank()
                || was_entered_for_us;
            if self.is_adopted() && !loses_nothing && !self.wanted.take_over_rules {
                return Err(CloudflareFault::ForeignRules.into());
            }
            self.note_rules(rules);
            if self.client.is_dry_run() {
                return Ok(());
            }
            self.write_rules(calls, tunnel, &current, rules).await?;
        }
        self.remember_written(Some(vec![rules.digest()])).await
    }

    /// Rules that were taken out of the object must stop being served. If someone else has replaced
    /// them since, theirs stay.
    async fn withdraw_rules(
        &mut self,
        calls: TunnelCalls<'_>,
        tunnel: &mut Tunnel,
    ) -> Result<(), Error> {
        let current = self.read_rules(calls).await?;
        let none = Rules::none();
        if self.wrote(&current) && (current != none || !tunnel.is_remote()) {
            self.note_rules(&none);
            if self.client.is_dry_run() {
                return Ok(());
            }
            self.write_rules(calls, tunnel, &current, &none).await?;
        }
        self.remember_written(None).await
    }

    async fn read_rules(&self, calls: TunnelCalls<'_>) -> Result<Rules, Error> {
        let reply: Option<Value> = found(self.client.call(calls.rules()).await)?;
        let document = reply.unwrap_or_default().get_mut("config").map(Value::take);
        Ok(Rules::new(document.unwrap_or_default()))
    }

    /// Writing rules also makes a tunnel remote.
    async fn write_rules(
        &mut self,
        calls: TunnelCalls<'_>,
        tunnel: &mut Tunnel,
        current: &Rules,
        rules: &Rules,
    ) -> Result<(), Error> {
        // The write may land without our hearing of it, so until it is confirmed either set is ours.
        let current_is_ours = self.wrote(current);
        let digests = if current_is_ours {
            vec![current.digest(), rules.digest()]
        } else {
            vec![rules.digest()]
        };
        let may_be_hand_written = !current_is_ours || !self.wanted.only_generated_rules;
        self.remember(|memory| {
            memory.written_rules = Some(digests);
            if may_be_hand_written {
                memory.only_generated_rules = None;
            }
        })
        .await?;

        let call = calls.set_rules(json!({"config": rules.document()}));
        self.client.perform(call).await?;
        tunnel.remote_config = Some(true);
        Ok(())
    }

    fn note_rules(&mut self, rules: &Rules) {
        let count = items(&rules.document()["ingress"]).len();
        let change = Change::new(Action::Update, "rules", self.wanted.name_or_default());
        self.changes
            .push(change.with_detail(format!("{count} in all")));
    }

    async fn remember_written(&mut self, digests: Option<Vec<String>>) -> Result<(), Error> {
        let only_generated = self.wanted.only_generated_rules;
        self.remember(|memory| {
            memory.written_rules = digests;
            memory.only_generated_rules = only_generated.then_some(true);
        })
        .await
    }

    fn written_digests(&self) -> &[String] {
        self.memory.written_rules.as_deref().unwrap_or_default()
    }

    fn wrote(&self, rules: &Rules) -> bool {
        self.written_digests().contains(&rules.digest())
    }
}
