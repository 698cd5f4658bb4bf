//! The folder's objects, kept in memory as an API server would keep them, with the statuses that
//! the controller would write.

use super::folder::Folder;
use super::teams::Keys;
use crate::api::names;
use crate::check::read::Manifest;
use crate::check::{self, ApiServer, Id};
use crate::model::edge_news::{EdgeNews, RulesInForce};
use crate::model::{Kind, TunnelToken, Verdicts};
use crate::translate::naming::{default_tunnel_name, token_secret_name};
use crate::translate::plan::tunnel::token_secret;
use crate::translate::read::needs::usual_tunnel;
use crate::translate::{Lookups, Settings, Snapshot, Translation, translate};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub struct Cluster {
    server: ApiServer,
    pub settings: Settings,
    /// What is to be said of the objects that are not served as they are written.
    pub remarks: Vec<String>,
}

/// All that a translation reads beside the files.
pub struct Outside<'a> {
    pub token: &'a TunnelToken,
    pub keys: Keys,
    pub lookups: Arc<Lookups>,
    pub verdicts: Verdicts,
    pub edge_news: BTreeMap<String, EdgeNews>,
}

impl Cluster {
    pub fn new(settings: Settings) -> Self {
        Self {
            server: check::default_install(),
            settings,
            remarks: Vec::new(),
        }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.server.snapshot
    }

    /// Starts again from the files. Only the hostnames' owners and the ports are remembered.
    pub fn load(&mut self, folder: &Folder) {
        let before = std::mem::replace(&mut self.server, check::default_install());
        self.remarks.clear();
        for mut manifest in folder.manifests() {
            self.put_in_own_namespace(&mut manifest.object);
            if folder.lacks_safe_set {
                let closing = json!({"metadata": {"annotations": {names::ACCESS: "required"}}});
                json_patch::merge(&mut manifest.object, &closing);
            }
            self.apply(manifest);
        }
        self.server.complete_namespaces();

        for (id, stored) in &before.objects {
            if stored.file.is_none() && id.key.name.starts_with(names::LEDGER_PREFIX) {
                self.server.merge(&stored.object);
            }
        }
        let default = self.settings.default_tunnel().of(Kind::CloudflareTunnel);
        let id = Id::from(&default);
        if let Some(tunnel) = before.get(&id) {
            if self.server.get(&id).is_none() {
                let spec = usual_tunnel(default_tunnel_name(&self.settings.owner_id));
                self.server.patch(&id, &json!({"spec": spec}));
            }
            let ports = &tunnel["status"]["originPorts"];
            self.server
                .set_status(&id.kind, &id.key, json!({"originPorts": ports}));
        }
    }

    /// As with `kubectl apply --namespace`, an object that names no namespace goes in edgepod's.
    fn put_in_own_namespace(&self, object: &mut Value) {
        let namespace = &mut object["metadata"]["namespace"];
        if namespace.as_str().is_none_or(str::is_empty) {
            *namespace = json!(self.settings.namespace);
        }
    }

    fn apply(&mut self, manifest: Manifest) {
        let id = Id::of_object(&manifest.object);
        let name = format!("{}: {} {}", manifest.file, id.kind, id.key);
        let earlier = self.server.objects.get(&id);
        if let Some(other) = earlier.and_then(|stored| stored.file.as_ref()) {
            self.remarks
                .push(format!("{name} replaces the one in {other}; keep one"));
        }
        self.server.apply(manifest);
        if self.server.get(&id).is_none() {
            self.remarks
                .push(format!("{name} is of a kind that edgepod does not serve"));
        }
    }

    pub fn team_domains(&self) -> BTreeSet<String> {
        let policies = self.snapshot().access_policies.values();
        let applications = policies.filter_map(|policy| policy.spec.application.as_ref());
        applications
            .map(|application| application.team_domain.clone())
            .collect()
    }

    /// Translates, and carries out the translation's writes, until nothing more changes.
    pub fn settle(&mut self, outside: Outside) -> Translation {
        let snapshot = &mut self.server.snapshot;
        snapshot.lookups = outside.lookups;
        snapshot.verdicts = outside.verdicts;
        snapshot.edge_news = outside.edge_news;

        let mut translation = Translation::default();
        for _ in 0..check::MAX_ROUNDS {
            let revision = self.server.revision;
            translation = translate(&self.server.snapshot, &self.settings);
            for write in &translation.writes {
                self.server.perform(write);
            }
            self.give_tunnel(outside.token);
            self.note_applications(&translation, &outside.keys);
            self.server.read_certificates(&translation.references);
            if self.server.revision == revision {
                break;
            }
        }
        translation
    }

    fn give_tunnel(&mut self, token: &TunnelToken) {
        let tunnel = self.settings.default_tunnel();
        if !self.snapshot().tunnels.contains_key(&tunnel) {
            return;
        }
        let rules = self.snapshot().rules_in_force(&tunnel);
        let status = json!({
            "id": token.id,
            "givenToken": token.digest(),
            "remoteConfig": matches!(rules, Some(RulesInForce::Remote(_))),
        });
        self.server.set_status("CloudflareTunnel", &tunnel, status);

        let secret = self.settings.own(&token_secret_name(&token.id));
        let content = token_secret(&token.id, &token.whole);
        self.server.patch(&Id::new("Secret", &secret), &content);
    }

    fn note_applications(&mut self, translation: &Translation, keys: &Keys) {
        for (policy, plan) in &translation.access {
            let Some(application) = &plan.object.spec.application else {
                continue;
            };
            let hosts = plan.hosts.keys();
            let audiences: BTreeMap<_, _> =
                hosts.map(|host| (host, &application.audience)).collect();
            let status = json!({
                "applications": audiences,
                "teamDomain": application.team_domain,
                "keys": keys.get(&application.team_domain),
            });
            self.server
                .set_status("CloudflareAccessPolicy", policy, status);
        }
    }
}
