//! What one CloudflareAccessPolicy has at Cloudflare: for each hostname an application for the
//! login and, if it bypasses paths, one for those; and the reusable policies that they share.
//!
//! A round gives every CloudflareAccessPolicy a [`Run`], and all the runs share one [`Readings`]. So
//! a round costs a few reads, and one call for each thing that changes.

mod objects;
mod readings;
mod team;

pub use readings::Readings;
pub use team::at_domain as team_at;

use super::compare::{has, text};
use super::endpoints::{AccessCalls, AccessKind};
use super::error::{first_refusal, set_aside};
use super::mark::{Owner, object_digest};
use super::{Action, Change, Client, Error, Journal};
use crate::api::access_policy::{AccessMemory, AccessSpec, Application};
use crate::model::Key;
use crate::model::dns::{Zone, zone_of};
use crate::model::fault::CloudflareFault;
use crate::model::hostname::{Host, lies_in};
use objects::{Design, Purpose, is_at};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Hostnames, each with the one address that its DNS record may have. A balanced one has `None`.
type Hosts = BTreeMap<Host, Option<String>>;

/// One pass over one policy.
pub struct Run<'a, J> {
    pub client: &'a Client,
    pub owner: &'a Owner,
    pub key: &'a Key,
    pub memory: &'a mut AccessMemory,
    pub journal: &'a J,
    pub readings: &'a mut Readings,
    /// What was done or, in a dry run, would be.
    pub changes: &'a mut Vec<Change>,
}

impl<J: Journal<AccessMemory>> Run<'_, J> {
    /// Gives each hostname its application. One that is refused does not hold up the others.
    pub async fn sync(
        &mut self,
        spec: &AccessSpec,
        hosts: &Hosts,
        zones: &[Zone],
    ) -> Result<(), Error> {
        let Some(first_host) = hosts.keys().next() else {
            return self.remove().await;
        };
        if let Some(application) = &spec.application {
            if self.memory.has_audience(&application.audience) {
                // The user has named an application that was made here, and so takes it over.
                self.memory.account_id = None;
            }
            self.remove().await?;
            return self.rely_on(application, hosts).await;
        }
        let Some(account) = self.account(hosts, zones) else {
            return Err(no_zone(first_host));
        };
        let calls = AccessCalls { account: &account };

        // The account is remembered only once it can be read, or the policy could not be deleted.
        self.list(calls, AccessKind::Application).await?;
        self.list(calls, AccessKind::Policy).await?;
        super::remember(self.journal, self.memory, |memory| {
            memory.account_id = Some(account.clone());
        })
        .await?;

        let paths = spec.guarded_paths();
        let name = self.owner.access_name(self.key, &self.key.to_string());
        let mut login = Design {
            purpose: Purpose::Login,
            paths: paths.beginnings(),
            session_duration: spec.session_duration.as_deref(),
            policy_ids: Vec::new(),
        };
        for wanted in objects::policies(&name, spec) {
            login
                .policy_ids
                .push(self.keep_policy(calls, wanted).await?);
        }
        let mut bypass = None;
        if !paths.exceptions().is_empty() {
            let wanted = objects::bypass_policy(&name);
            bypass = Some(Design {
                purpose: Purpose::Bypass,
                paths: paths.exceptions(),
                session_duration: None,
                policy_ids: vec![self.keep_policy(calls, wanted).await?],
            });
        }

        let mut refusals = Vec::new();
        for (host, address) in hosts {
            let Some(zone) = zone_of(zones, host.as_str()).filter(|zone| zone.account == account)
            else {
                refusals.push(no_zone(host));
                continue;
            };
            let kept = async {
                self.keep_login(zone, host, address.as_deref(), &login)
                    .await?;
                match &bypass {
                    Some(bypass) => self.keep_bypass(calls, host, bypass).await,
                    None => Ok(()),
                }
            };
            set_aside(kept.await, &mut refusals)?;
        }
        self.prune_applications(calls, hosts, bypass.as_ref())
            .await?;

        let team = self.readings.team(self.client, calls).await?;
        self.memory.team_domain = Some(team.domain);
        self.memory.keys = Some(team.keys);

        // An application that could not be updated may still use an old policy.
        first_refusal(refusals)?;
        let is_wanted = |policy: &Value| {
            let mut designs = bypass.iter().chain([&login]);
            designs.any(|design| design.policy_ids.contains(&policy["id"]))
        };
        self.prune(calls, AccessKind::Policy, is_wanted).await
    }

    /// Notes what verifies the tokens of an application that someone else has made.
    async fn rely_on(&mut self, application: &Application, hosts: &Hosts) -> Result<(), Error> {
        let with_audience = |host: &Host| (host.to_string(), application.audience.clone());
        self.memory.applications = hosts.keys().map(with_audience).collect();
        let domain = &application.team_domain;
        let team = self.readings.team_at(self.client, domain).await?;
        self.memory.team_domain = Some(team.domain);
        self.memory.keys = Some(team.keys);
        Ok(())
    }

    /// Deletes all that was made for this policy.
    pub async fn remove(&mut self) -> Result<(), Error> {
        let Some(account) = self.memory.account_id.clone() else {
            return Ok(());
        };
        let calls = AccessCalls { account: &account };
        // Cloudflare keeps a policy for as long as an application uses it.
        for kind in [AccessKind::Application, AccessKind::Policy] {
            self.prune(calls, kind, |_| false).await?;
        }
        if !self.client.is_dry_run() {
            *self.memory = AccessMemory::default();
        }
        Ok(())
    }

    /// The account that the policy is in already, or else that of its first hostname with a zone.
    fn account(&self, hosts: &Hosts, zones: &[Zone]) -> Option<String> {
        if let Some(account) = &self.memory.account_id {
            return Some(account.clone());
        }
        let zone = hosts
            .keys()
            .find_map(|host| zone_of(zones, host.as_str()))?;
        Some(zone.account.clone())
    }

    /// Returns the id of the reusable policy. There is one for each decision.
    async fn keep_policy(&mut self, calls: AccessCalls<'_>, wanted: Value) -> Result<Value, Error> {
        let kind = AccessKind::Policy;
        let is_ours = made_for(self.owner, self.key);
        let policies = self.list(calls, kind).await?;
        let existing = policies
            .iter()
            .find(|policy| is_ours(policy) && policy["decision"] == wanted["decision"]);
        let kept = match existing.cloned() {
            Some(policy) => self.update(calls, kind, policy, &wanted).await?,
            None => self.create(calls, kind, wanted).await?,
        };
        Ok(kept["id"].clone())
    }

    /// Makes or updates a hostname's login, and notes its audience.
    async fn keep_login(
        &mut self,
        zone: &Zone,
        host: &Host,
        address: Option<&str>,
        login: &Design<'_>,
    ) -> Result<(), Error> {
        let kind = AccessKind::Application;
        let calls = AccessCalls {
            account: &zone.account,
        };
        if let Some(quoted_name) = self.find_foreign(calls, host, login).await? {
            self.memory.applications.remove(host.as_str());
            let host = host.clone();
            return Err(CloudflareFault::ForeignApplication { host, quoted_name }.into());
        }
        // A path that is to need the login must first cease to be bypassed.
        if let Some(bypass) = self.find_ours(calls, host, Purpose::Bypass).await?
            && login.collides_with(&bypass, host)
        {
            self.delete(calls, kind, &bypass).await?;
        }

        let wanted = self.application(host, login);
        let kept = match self.find_ours(calls, host, Purpose::Login).await? {
            Some(application) => self.update(calls, kind, application, &wanted).await?,
            None => {
                if let Some(address) = address {
                    self.check_leads_to(zone, host, address).await?;
                }
                self.create(calls, kind, wanted).await?
            }
        };

        let audience = text(&kept["aud"]);
        if !audience.is_empty() {
            let applications = &mut self.memory.applications;
            applications.insert(host.to_string(), audience.into());
        }
        Ok(())
    }

    async fn keep_bypass(
        &mut self,
        calls: AccessCalls<'_>,
        host: &Host,
        bypass: &Design<'_>,
    ) -> Result<(), Error> {
        let kind = AccessKind::Application;
        if let Some(quoted_name) = self.find_foreign(calls, host, bypass).await? {
            let host = host.clone();
            return Err(CloudflareFault::ForeignBypass { host, quoted_name }.into());
        }
        let wanted = self.application(host, bypass);
        match self.find_ours(calls, host, Purpose::Bypass).await? {
            Some(application) => self.update(calls, kind, application, &wanted).await?,
            None => self.create(calls, kind, wanted).await?,
        };
        Ok(())
    }

    fn application(&self, host: &Host, design: &Design) -> Value {
        let label = design.purpose.label(host);
        design.application(&self.owner.access_name(self.key, &label), host)
    }

    /// The application that this install has made for the hostname, for whichever policy. It changes
    /// hands with the hostname, which is so never without one.
    async fn find_ours(
        &mut self,
        calls: AccessCalls<'_>,
        host: &Host,
        purpose: Purpose,
    ) -> Result<Option<Value>, Error> {
        let owner = self.owner;
        let applications = self.list(calls, AccessKind::Application).await?;
        let found = applications.iter().find(|application| {
            Purpose::of(application) == purpose
                && is_at(application, host)
                && is_made_by(owner, application)
        });
        Ok(found.cloned())
    }

    /// The name, as JSON, of someone else's application that ours would displace.
    async fn find_foreign(
        &mut self,
        calls: AccessCalls<'_>,
        host: &Host,
        design: &Design<'_>,
    ) -> Result<Option<String>, Error> {
        let owner = self.owner;
        let applications = self.list(calls, AccessKind::Application).await?;
        let found = applications.iter().find(|application| {
            design.would_displace(application, host) && !is_made_by(owner, application)
        });
        Ok(found.map(|application| application["name"].to_string()))
    }

    /// An application stops a hostname's visitors wherever it is hosted. So the hostname's record,
    /// or else that of the narrowest wildcard above it, must not lead anywhere but to `address`.
    async fn check_leads_to(
        &mut self,
        zone: &Zone,
        host: &Host,
        address: &str,
    ) -> Result<(), Error> {
        for name in host.and_wider() {
            if !lies_in(name.as_str(), &zone.name) {
                continue;
            }
            let addresses = self
                .readings
                .addresses(self.client, self.owner, &zone.id, &name)
                .await?;
            if let Some(other) = addresses.iter().find(|other| *other != address) {
                let fault = CloudflareFault::HostLeadsElsewhere {
                    host: host.clone(),
                    address: other.clone(),
                };
                return Err(fault.into());
            }
            if !addresses.is_empty() {
                break;
            }
        }
        Ok(())
    }

    async fn prune_applications(
        &mut self,
        calls: AccessCalls<'_>,
        hosts: &Hosts,
        bypass: Option<&Design<'_>>,
    ) -> Result<(), Error> {
        // A bypass must not make a hole in a login that has become someone else's.
        let logins = self.memory.applications.clone();
        let published = self.readings.published.clone();
        let resting = self.readings.resting.clone();
        let is_wanted = |application: &Value| {
            // After a restore from an older copy, the cluster knows nothing of a newer hostname.
            let host = objects::host_of(application);
            let is_unpublished = published.as_ref().is_some_and(|all| !all.contains(host));
            if is_unpublished && !logins.contains_key(host) {
                return true;
            }
            let mut its_hosts = hosts.keys().filter(|host| is_at(application, host));
            match Purpose::of(application) {
                Purpose::Login => its_hosts.next().is_some() || resting.contains(host),
                Purpose::Bypass => {
                    bypass.is_some() && its_hosts.any(|host| logins.contains_key(host.as_str()))
                }
            }
        };
        self.prune(calls, AccessKind::Application, is_wanted)
            .await?;
        self.memory
            .applications
            .retain(|name, _| hosts.keys().any(|host| host.as_str() == name));
        Ok(())
    }

    async fn list(&mut self, calls: AccessCalls<'_>, kind: AccessKind) -> Result<&[Value], Error> {
        self.readings.list(self.client, calls, kind).await
    }

    /// Returns the object as Cloudflare has it afterwards.
    async fn create(
        &mut self,
        calls: AccessCalls<'_>,
        kind: AccessKind,
        mut wanted: Value,
    ) -> Result<Value, Error> {
        self.note(Action::Create, kind, &wanted);
        if self.client.is_dry_run() {
            wanted["id"] = "new".into();
            return Ok(wanted);
        }
        let call = calls.create(kind, wanted);
        self.readings.write(self.client, calls, kind, call).await
    }

    /// Makes no call if the object is as wanted. Returns it as Cloudflare has it afterwards.
    async fn update(
        &mut self,
        calls: AccessCalls<'_>,
        kind: AccessKind,
        mut object: Value,
        wanted: &Value,
    ) -> Result<Value, Error> {
        if has(&object, wanted) {
            return Ok(object);
        }
        self.note(Action::Update, kind, wanted);
        if self.client.is_dry_run() {
            return Ok(object);
        }
        // There is only PUT, and what a person has set beside our fields must stay.
        let id = text(&object["id"]).to_owned();
        json_patch::merge(&mut object, wanted);
        json_patch::merge(&mut object, &json!({"self_hosted_domains": null}));
        let call = calls.replace(kind, &id, object);
        self.readings.write(self.client, calls, kind, call).await
    }

    /// Deletes the objects that were made for this policy and are no longer wanted.
    async fn prune(
        &mut self,
        calls: AccessCalls<'_>,
        kind: AccessKind,
        is_wanted: impl Fn(&Value) -> bool,
    ) -> Result<(), Error> {
        let is_ours = made_for(self.owner, self.key);
        let is_surplus = |object: &&Value| is_ours(object) && !is_wanted(object);
        let objects = self.list(calls, kind).await?;
        let surplus_ids: Vec<String> = objects
            .iter()
            .filter(is_surplus)
            .map(|object| text(&object["id"]).into())
            .collect();

        for id in surplus_ids {
            // Many deletions can outlast a reading, so each is judged again by the current one.
            let objects = self.list(calls, kind).await?;
            let object = objects.iter().find(|object| object["id"] == id);
            let Some(object) = object.filter(is_surplus).cloned() else {
                continue;
            };
            self.delete(calls, kind, &object).await?;
        }
        Ok(())
    }

    async fn delete(
        &mut self,
        calls: AccessCalls<'_>,
        kind: AccessKind,
        object: &Value,
    ) -> Result<(), Error> {
        self.note(Action::Delete, kind, object);
        if self.client.is_dry_run() {
            return Ok(());
        }
        let id = text(&object["id"]);
        self.readings.delete(self.client, calls, kind, id).await
    }

    fn note(&mut self, action: Action, kind: AccessKind, object: &Value) {
        let name = text(&object["name"]);
        let readable_part = name.split(' ').next().unwrap_or_default();
        self.changes
            .push(Change::new(action, kind.noun(), readable_part));
    }
}

/// The test of whether `owner` made an application or a reusable policy for the policy `key`.
fn made_for<'a>(owner: &'a Owner, key: &Key) -> impl Fn(&Value) -> bool + use<'a> {
    let digest = object_digest(key);
    move |object| owner.access_object(text(&object["name"])) == Some(&digest)
}

fn is_made_by(owner: &Owner, object: &Value) -> bool {
    owner.access_object(text(&object["name"])).is_some()
}

fn no_zone(host: &Host) -> Error {
    CloudflareFault::NoZoneForApplication { host: host.clone() }.into()
}
