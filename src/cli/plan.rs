//! `edgepod plan`: the controller's own passes, with a client that cannot write.

use super::options;
use super::output::{Output, print_json};
use super::survey::{self, Survey};
use crate::api::condition::PENDING;
use crate::api::names::APPROVE_DELETIONS;
use crate::cloudflare::dns::{Inputs, Outcome, Syncer};
use crate::cloudflare::{Action, Change, Error, NoJournal, access, balancer, tunnel};
use crate::model::dns::{Intent, Want};
use crate::model::fault::DRY_RUN;
use crate::model::{Fault, Kind, Source, hostname::Host};
use crate::translate::Metadata;
use crate::translate::plan::balancer::{BalancerIntent, BalancerPlan};
use crate::translate::plan::tunnel::TunnelPlan;
use crate::translate::write::Verb;
use serde::Serialize;
use std::io::{self, Write};
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Arguments {
    /// How the plan is printed
    #[arg(long, short, env = "EDGEPOD_OUTPUT", default_value = "text")]
    output: Output,
    #[command(flatten)]
    cluster: options::Cluster,
    #[command(flatten)]
    cloudflare: options::Cloudflare,
}

#[derive(Default, Serialize)]
struct Plan {
    changes: Vec<Change>,
    blocked: Vec<Blocked>,
    /// Why the deletions among the changes wait for approval.
    held: Option<String>,
    /// The names of records that have this install's mark and no object. Only `edgepod uninstall`
    /// removes them.
    orphans: Vec<String>,
}

/// An object that cannot have what it asks for until a user acts.
#[derive(Serialize)]
struct Blocked {
    object: String,
    reason: String,
    message: String,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    survey::log_warnings();
    let survey = Survey::take(&arguments.cluster, &arguments.cloudflare).await?;
    let mut plan = Plan::default();
    plan.add_future_tunnels(&survey);
    plan.add_tunnels(&survey).await?;
    plan.add_records(&survey).await?;
    plan.add_balancers(&survey).await?;
    plan.add_access(&survey).await?;
    match arguments.output {
        Output::Json => print_json(&plan)?,
        Output::Text => plan.print(&mut io::stdout())?,
    }
    Ok(())
}

impl Plan {
    /// Adds the tunnels whose CloudflareTunnel the controller has yet to make. No other write to
    /// the cluster is a change at Cloudflare, so none is shown.
    fn add_future_tunnels(&mut self, survey: &Survey) {
        for write in &survey.view.translation.writes {
            if write.target.kind == Kind::CloudflareTunnel
                && let Verb::Create(object) = &write.verb
            {
                let name = object["spec"]["name"]
                    .as_str()
                    .unwrap_or(&write.target.key.name);
                self.changes.push(Change {
                    action: Action::Create,
                    kind: "tunnel",
                    name: name.into(),
                    detail: format!("for {}", write.cause),
                });
            }
        }
    }

    async fn add_tunnels(&mut self, survey: &Survey) -> Result<(), Error> {
        for (key, plan) in &survey.view.translation.tunnels {
            if plan.role.is_duplicate() {
                continue;
            }
            let object = key.of(Kind::CloudflareTunnel);
            if let Err(error) = self.add_tunnel(survey, &object, plan).await {
                self.block_unless_transient(&object, error)?;
            }
            for fault in &plan.faults {
                self.block(&object, fault);
            }
        }
        Ok(())
    }

    async fn add_tunnel(
        &mut self,
        survey: &Survey,
        object: &Source,
        plan: &TunnelPlan,
    ) -> Result<(), Error> {
        let is_leaving = plan.object.metadata.is_terminating() || will_be_deleted(survey, object);
        if is_leaving && plan.object.retains() {
            return Ok(());
        }
        let wanted = survey.wanted_tunnel(plan).await;
        let mut memory = plan.object.status.clone().unwrap_or_default().memory;
        let mut run = tunnel::Run {
            client: &survey.cloudflare,
            owner: &survey.view.owner,
            wanted: &wanted,
            memory: &mut memory,
            journal: &NoJournal,
            changes: &mut self.changes,
        };
        if is_leaving {
            return run.remove().await;
        }
        let synced = run.sync().await?;
        for fault in &synced.faults {
            self.block(object, fault);
        }
        Ok(())
    }

    async fn add_records(&mut self, survey: &Survey) -> Result<(), Error> {
        let wants = wanted_records(survey);
        let install = survey.install();
        let inputs = Inputs {
            client: &survey.cloudflare,
            zones: &survey.reach.zones,
            wants: &wants,
            approval: install.and_then(|install| install.metadata.annotation(APPROVE_DELETIONS)),
            journal: &NoJournal,
        };
        let mut syncer = Syncer::new(
            survey.view.owner.clone(),
            survey.settings.deletion_limits,
            survey.settings.resync,
            survey.tracked_zones(),
        );
        let report = syncer.pass(&inputs).await;
        if let Some(error) = report.failure {
            return Err(error);
        }

        self.changes.extend(report.planned);
        self.held = report.held.as_ref().map(Fault::message);
        self.orphans = report
            .orphans
            .into_iter()
            .map(|record| record.name)
            .collect();
        for want in &wants {
            let Some(Outcome::Blocked(fault)) = report.outcomes.get(&want.key) else {
                continue;
            };
            // A record that only waits, as for its tunnel's id, will be made with no one's help.
            if fault.reason() == PENDING {
                self.changes.push(Change {
                    action: Action::Create,
                    kind: "record",
                    name: want.name.clone(),
                    detail: fault.message(),
                });
            } else {
                self.block(&want.key.of(Kind::DnsRecord), fault);
            }
        }
        Ok(())
    }

    async fn add_balancers(&mut self, survey: &Survey) -> Result<(), Error> {
        for (key, plan) in &survey.view.translation.balancers {
            let object = key.of(Kind::CloudflareLoadBalancer);
            if let Err(error) = self.add_balancer(survey, &object, plan).await {
                self.block_unless_transient(&object, error)?;
            }
        }
        Ok(())
    }

    async fn add_balancer(
        &mut self,
        survey: &Survey,
        object: &Source,
        plan: &BalancerPlan,
    ) -> Result<(), Error> {
        let mut memory = plan.object.status.clone().unwrap_or_default().memory;
        let mut run = balancer::Run {
            client: &survey.cloudflare,
            owner: &survey.view.owner,
            memory: &mut memory,
            journal: &NoJournal,
            changes: &mut self.changes,
        };
        let host = Host::parse(Some(&plan.object.spec.hostname));
        match &plan.intent {
            BalancerIntent::Join(member) => {
                let joined = run.join(member, &survey.reach.zones).await?;
                if let Some(fault) = &joined.disagreement {
                    self.block(object, fault);
                }
            }
            BalancerIntent::Abandon => {}
            BalancerIntent::Leave { .. } => {
                if let Ok(host) = host {
                    run.leave(&host, false).await?;
                }
            }
            BalancerIntent::Hold(fault) => match host {
                Ok(host) if will_be_deleted(survey, object) => run.leave(&host, false).await?,
                _ => self.block(object, fault),
            },
        }
        Ok(())
    }

    async fn add_access(&mut self, survey: &Survey) -> Result<(), Error> {
        let mut readings = access::Readings::default();
        for (key, plan) in &survey.view.translation.access {
            let mut memory = plan.object.status.clone().unwrap_or_default().memory;
            let mut run = access::Run {
                client: &survey.cloudflare,
                owner: &survey.view.owner,
                key,
                memory: &mut memory,
                journal: &NoJournal,
                readings: &mut readings,
                changes: &mut self.changes,
            };
            let outcome = run
                .sync(&plan.object.spec, &plan.hosts, &survey.reach.zones)
                .await;
            if let Err(error) = outcome {
                self.block_unless_transient(&key.of(Kind::CloudflareAccessPolicy), error)?;
            }
        }
        Ok(())
    }

    /// A refusal blocks one object. An outage ends the command, since the plan would not be whole.
    fn block_unless_transient(&mut self, object: &Source, error: Error) -> Result<(), Error> {
        if error.is_transient() {
            return Err(error);
        }
        self.block(object, &error.fault());
        Ok(())
    }

    fn block(&mut self, object: &Source, fault: &Fault) {
        // The plan shows these as its changes, and as `held`.
        let is_shown_elsewhere = matches!(fault.reason(), DRY_RUN | "DeletionsHeld");
        let message = fault.message();
        if is_shown_elsewhere || message.is_empty() {
            return;
        }
        self.blocked.push(Blocked {
            object: object.to_string(),
            reason: fault.reason().into(),
            message,
        });
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        for change in &self.changes {
            writeln!(out, "{change}")?;
        }
        for blocked in &self.blocked {
            writeln!(out, "blocked {}: {}", blocked.object, blocked.message)?;
        }
        for name in &self.orphans {
            writeln!(
                out,
                "kept record {name}: it has this install's mark, and no object"
            )?;
        }
        if let Some(why) = &self.held {
            writeln!(out, "held: {why}")?;
        }
        match self.changes.len() {
            0 => writeln!(out, "Nothing would change at Cloudflare."),
            1 => writeln!(out, "1 change at Cloudflare."),
            count => writeln!(out, "{count} changes at Cloudflare."),
        }
    }
}

/// The records that will be wanted once the controller has made and deleted its DnsRecords.
fn wanted_records(survey: &Survey) -> Vec<Arc<Want>> {
    let translation = &survey.view.translation;
    let mut wants = translation.records.clone();
    wants.extend_from_slice(&translation.future_records);
    for want in &mut wants {
        if will_be_deleted(survey, &want.key.of(Kind::DnsRecord)) {
            Arc::make_mut(want).intent = Intent::Absent;
        }
    }
    wants
}

/// Whether the controller is about to delete this generated object.
fn will_be_deleted(survey: &Survey, object: &Source) -> bool {
    let mut writes = survey.view.translation.writes.iter();
    writes.any(|write| matches!(write.verb, Verb::Delete { .. }) && write.target == *object)
}
