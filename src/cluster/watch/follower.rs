//! The watch of one collection, and what it does when the API server will not give it.

use super::definition::{self, Definition};
use super::survivors::{self, Survivors};
use super::{Cache, List, RawObject, cause};
use crate::api::collection::{Collection, Need, Scope};
use crate::api::names::{EDGE_PODS_SELECTOR, INSTALL, MANAGED_SELECTOR};
use crate::backoff::Backoff;
use crate::cluster::{describe, has_code};
use crate::model::Kind;
use crate::telemetry::logs::OnChange;
use crate::translate::Metadata;
use futures::StreamExt;
use kube::Api;
use kube::runtime::watcher::{self, Event};
use std::time::Duration;
use tokio::time::sleep;

const PAGE_SIZE: u32 = 250;
/// How often a missing CRD is looked for.
const CRD_POLL: Duration = Duration::from_secs(3);

pub struct Follower<'a> {
    cache: &'a Cache,
    collection: &'static Collection,
    /// The list that is being read, if one is.
    list: Option<Box<List>>,
    /// How often the kind has not been found since it was last listed.
    misses: u32,
    survivors: Survivors,
    backoff: Backoff,
    log: OnChange,
}

impl<'a> Follower<'a> {
    pub fn new(cache: &'a Cache, collection: &'static Collection) -> Self {
        Self {
            cache,
            collection,
            list: None,
            misses: 0,
            survivors: Survivors::default(),
            backoff: Backoff::new(Duration::from_millis(200), Duration::from_secs(3)),
            log: OnChange::default(),
        }
    }

    /// Never returns.
    pub async fn run(mut self, own_namespace: &str) {
        loop {
            self.list_and_watch(own_namespace).await;
        }
    }

    /// Returns when the kind has ceased to be served. If it comes back, it must be listed anew.
    async fn list_and_watch(&mut self, own_namespace: &str) {
        let api = self.api(own_namespace);
        let mut events = watcher::watcher(api, selection(self.collection.scope)).boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => self.list = None,
                Ok(Event::InitApply(object)) => {
                    let list = self.list.get_or_insert_default();
                    list.add(self.collection, &object);
                }
                Ok(Event::InitDone) => {
                    self.finish_list();
                    self.cache.may_watch.cancelled().await;
                }
                Ok(Event::Apply(object)) => self.apply(&object).await,
                Ok(Event::Delete(object)) => self.delete(&object).await,
                Err(error) => {
                    self.recover(&error).await;
                    if status_code(&error) == Some(404) {
                        return;
                    }
                }
            }
        }
    }

    async fn apply(&mut self, object: &RawObject) {
        if object.identity.is_terminating() && self.goes_with_its_crd(object).await {
            survivors::release(&self.cache.client, self.collection, object).await;
            return;
        }
        self.survivors.forget(&object.identity.key());
        self.cache.insert(self.collection, object);
    }

    async fn delete(&mut self, object: &RawObject) {
        let key = object.identity.key();
        if self.goes_with_its_crd(object).await && self.survivors.keep(self.collection, &key) {
            return;
        }
        self.cache.remove(self.collection, &key);
    }

    /// Whether the object is of one of our kinds, and no one has deleted it but its CRD.
    async fn goes_with_its_crd(&mut self, object: &RawObject) -> bool {
        let key = object.identity.key();
        if !self.collection.is_ours() || self.cache.is_terminating(self.collection, &key) {
            return false;
        }
        if !definition::is_leaving(&self.cache.client, self.collection).await {
            return false;
        }
        self.log.warn(format!(
            "CRD {} is being deleted; traffic and Cloudflare stay as they are. Apply the CRDs \
             again, and then your own objects of that kind",
            definition::name(self.collection)
        ));
        self.cache.note_lost_crd(self.collection);
        true
    }

    fn api(&self, own_namespace: &str) -> Api<RawObject> {
        let client = self.cache.client.clone();
        let resource = &self.collection.resource;
        match self.collection.scope {
            Scope::Everywhere | Scope::Managed => Api::all_with(client, resource),
            Scope::OwnNamespace
            | Scope::ManagedInOwnNamespace
            | Scope::Install
            | Scope::EdgePods => Api::namespaced_with(client, own_namespace, resource),
        }
    }

    fn finish_list(&mut self) {
        let mut list = self.list.take().unwrap_or_default();
        self.survivors.after_list(self.collection, &list.objects);
        list.kept.extend(self.survivors.keys());
        self.cache.replace(self.collection, *list);
        self.note_installed(true);
        self.misses = 0;
        self.log.clear();
        self.backoff.reset();
    }

    /// The Gateway API counts as installed when its GatewayClass is.
    fn note_installed(&self, is_installed: bool) {
        if self.collection.kind == Some(Kind::GatewayClass) {
            self.cache.snapshot.borrow_mut().gateway_api_installed = is_installed;
        }
    }

    /// Goes on as if the cluster had no such objects.
    fn do_without(&self) {
        let list = List {
            kept: self.survivors.keys().collect(),
            ..List::default()
        };
        self.cache.replace(self.collection, list);
        self.note_installed(false);
    }

    /// Returns when the watch may try again.
    async fn recover(&mut self, error: &watcher::Error) {
        if is_outage(error) {
            self.cache.outage.cancel();
        }
        match (status_code(error), self.collection.need) {
            (Some(404), Need::IfInstalled | Need::IfAvailable) => {
                self.misses += 1;
                self.look_for_crd().await;
                sleep(CRD_POLL).await;
            }
            (Some(410), _) => {
                let kind = self.collection.resource.kind.as_str();
                tracing::info!(kind, "a watch has expired; listing again");
            }
            (Some(403), Need::IfPermitted | Need::IfAvailable)
                if !self.cache.is_listed(self.collection) =>
            {
                self.complain(error);
                self.do_without();
                sleep(self.backoff.next_wait()).await;
            }
            _ => {
                self.complain(error);
                sleep(self.backoff.next_wait()).await;
            }
        }
    }

    /// A 404 alone does not prove that there are no objects: the CRD may be there and not yet
    /// served.
    async fn look_for_crd(&mut self) {
        let has_objects = self.cache.snapshot.borrow().has_objects(self.collection);
        let is_known_missing =
            self.cache.is_listed(self.collection) && !has_objects && self.misses > 1;
        if is_known_missing {
            return;
        }
        let name = definition::name(self.collection);
        let version = &self.collection.resource.version;
        match Definition::get(&self.cache.client, &name).await {
            Ok(crd) if has_objects || crd.serves(version) => {}
            Ok(_) => {
                self.log.warn(format!(
                    "CRD {name} does not serve {version}, so its objects are not read; \
                     install a later Gateway API"
                ));
                self.do_without();
            }
            Err(error) if has_code(&error, 404) => self.do_without(),
            Err(error) => {
                let why = describe(&error);
                self.log.warn(format!("cannot read CRD {name}: {why}"));
            }
        }
    }

    fn complain(&mut self, error: &watcher::Error) {
        let kind = &self.collection.resource.kind;
        let why = match cause(error) {
            Some(cause) => describe(cause),
            None => error.to_string(),
        };
        match (status_code(error), cause(error)) {
            (Some(404), _) => self.log.warn(format!(
                "waiting for the CRD of {kind}; the chart installs it, \
                 and so does `edgepod crds | kubectl apply -f -`"
            )),
            (Some(401 | 403), _) | (_, Some(kube::Error::SerdeError(_))) => {
                self.log.warn(format!("cannot watch {kind}: {why}"));
            }
            // An outage is reported once, by whoever holds the connection.
            _ => tracing::debug!("the watch of {kind} broke: {why}"),
        }
    }
}

fn selection(scope: Scope) -> watcher::Config {
    let all = watcher::Config::default().page_size(PAGE_SIZE);
    match scope {
        Scope::Everywhere | Scope::OwnNamespace => all,
        Scope::Managed | Scope::ManagedInOwnNamespace => all.labels(MANAGED_SELECTOR),
        Scope::Install => all.fields(&format!("metadata.name={INSTALL}")),
        Scope::EdgePods => all.labels(EDGE_PODS_SELECTOR),
    }
}

/// Whether the API server was not there to take up a watch again. A watch that is merely cut, as a
/// load balancer cuts idle ones, starts again at the first try.
fn is_outage(error: &watcher::Error) -> bool {
    let is_unanswered = status_code(error).is_none_or(|code| code == 502);
    matches!(error, watcher::Error::WatchStartFailed(_)) && is_unanswered
}

fn status_code(error: &watcher::Error) -> Option<u16> {
    if let watcher::Error::WatchError(status) = error {
        return Some(status.code);
    }
    match cause(error)? {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}
