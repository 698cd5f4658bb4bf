//! The watch of one collection, and what it does when the API server will not give it.

use super::definition::{self, Definition, Standing};
use super::{Cache, List, RawObject, cause};
use crate::api::collection::{Collection, Need, Scope};
use crate::api::names::{EDGE_PODS_SELECTOR, INSTALL, MANAGED_SELECTOR};
use crate::backoff::Backoff;
use crate::cluster::{describe, has_code, write};
use crate::model::Kind;
use crate::telemetry::logs::OnChange;
use crate::translate::Metadata;
use crate::translate::write::{Write, finalizer_of};
use futures::StreamExt;
use kube::Api;
use kube::api::ListParams;
use kube::runtime::watcher::{self, Event};
use std::time::Duration;
use tokio::time::{sleep, timeout};

const PAGE_SIZE: u32 = 500;
/// How often a missing CRD is looked for.
const CRD_POLL: Duration = Duration::from_secs(3);
const RELEASE_INTERVAL: Duration = Duration::from_millis(500);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(4);

/// Why a watch has ended. Either way the kind must be listed anew, once it is back.
#[derive(PartialEq)]
enum Ending {
    NotServed,
    CrdDeleted,
}

pub struct Follower<'a> {
    cache: &'a Cache,
    collection: &'static Collection,
    /// The list that is being read, if one is.
    list: Option<Box<List>>,
    /// How often the kind has not been found since it was last listed.
    misses: u32,
    /// The highest resource version of any object that has been seen.
    newest_version: u64,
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
            newest_version: 0,
            backoff: Backoff::new(Duration::from_millis(200), Duration::from_secs(3)),
            log: OnChange::default(),
        }
    }

    /// Never returns.
    pub async fn run(mut self, own_namespace: &str) {
        let api = self.api(own_namespace);
        loop {
            if self.list_and_watch(&api).await == Ending::CrdDeleted {
                self.outlast_crd(&api).await;
            }
        }
    }

    async fn list_and_watch(&mut self, api: &Api<RawObject>) -> Ending {
        let mut events = watcher::watcher(api.clone(), selection(self.collection.scope)).boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(event) if self.shows_deleted_crd(&event).await => return Ending::CrdDeleted,
                Ok(event) => self.follow(event).await,
                Err(error) => {
                    self.recover(&error).await;
                    if matches!(error, watcher::Error::WatchFailed(_))
                        && self.may_have_gone_back(api).await
                    {
                        self.cache.outage.cancel();
                    }
                    if status_code(&error) == Some(404) {
                        break;
                    }
                }
            }
        }
        Ending::NotServed
    }

    async fn follow(&mut self, event: Event<RawObject>) {
        if let Event::InitApply(object) | Event::Apply(object) | Event::Delete(object) = &event {
            let version = as_number(object.identity.resource_version.as_deref());
            self.newest_version = self.newest_version.max(version.unwrap_or(0));
        }
        match event {
            Event::Init => self.list = None,
            Event::InitApply(object) => {
                let list = self.list.get_or_insert_default();
                list.add(self.collection, &object);
            }
            Event::InitDone => {
                self.finish_list();
                self.cache.may_watch.cancelled().await;
            }
            Event::Apply(object) if self.is_collected_with_its_tunnel(&object) => {
                self.release(&object).await;
            }
            Event::Apply(object) => self.cache.insert(self.collection, &object),
            Event::Delete(object) => self.cache.remove(self.collection, &object.identity.key()),
        }
    }

    /// Whether the event begins a deletion that no one has asked for but by deleting one of our CRDs.
    async fn shows_deleted_crd(&self, event: &Event<RawObject>) -> bool {
        let object = match event {
            Event::Delete(object) => object,
            Event::Apply(object) | Event::InitApply(object) if object.identity.is_terminating() => {
                object
            }
            _ => return false,
        };
        let is_known = self
            .cache
            .is_terminating(self.collection, &object.identity.key());
        if !self.collection.is_ours() || is_known {
            return false;
        }
        definition::standing(&self.cache.client, self.collection).await != Standing::Present
    }

    /// Kubernetes collects the DnsRecords of a tunnel that has gone with its CRD.
    fn is_collected_with_its_tunnel(&self, object: &RawObject) -> bool {
        self.collection.kind == Some(Kind::DnsRecord)
            && object.identity.is_terminating()
            && !self.cache.snapshot.borrow().lost_crds.is_empty()
    }

    /// Lets the CRD go, so that it can be applied again. The snapshot keeps the objects meanwhile,
    /// so nothing is unpublished, and nothing is deleted at Cloudflare.
    async fn outlast_crd(&mut self, api: &Api<RawObject>) {
        tracing::warn!(
            "CRD {} is being deleted; traffic and Cloudflare stay as they are. Apply the CRDs \
             again, and then your own objects of that kind",
            definition::name(self.collection)
        );
        self.cache.note_lost_crd(self.collection);
        while definition::standing(&self.cache.client, self.collection).await
            == Standing::BeingDeleted
        {
            let listed = api.list(&ListParams::default()).await;
            for object in listed.into_iter().flatten() {
                let manifest = serde_json::from_str(object.json()).unwrap_or_default();
                self.cache
                    .survivors
                    .keep(self.collection, &object.identity.key(), manifest);
                self.release(&object).await;
            }
            sleep(RELEASE_INTERVAL).await;
        }
    }

    /// Takes our finalizer off. Every pod tries, and a write that fails is tried again.
    async fn release(&self, object: &RawObject) {
        let metadata = &object.identity;
        if let Some(kind) = self.collection.kind
            && let Some(finalizer) = finalizer_of(kind)
            && let Some(write) =
                Write::finalizer(&metadata.key().of(kind), metadata, finalizer, false)
        {
            write::perform(&self.cache.client, &write).await.ok();
        }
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
        let list = self.list.take().unwrap_or_default();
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
        self.cache.replace(self.collection, List::default());
        self.note_installed(false);
    }

    /// Returns when the watch may try again.
    async fn recover(&mut self, error: &watcher::Error) {
        if self.is_outage(error).await {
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

    /// Whether the API server was not there to take up the watch again. One that is merely cut, as a
    /// load balancer cuts idle ones, starts again at the first try.
    async fn is_outage(&self, error: &watcher::Error) -> bool {
        let is_refused = status_code(error).is_some_and(|code| code < 500);
        if !matches!(error, watcher::Error::WatchStartFailed(_)) || is_refused {
            return false;
        }
        let answer = timeout(ANSWER_TIMEOUT, self.cache.client.apiserver_version()).await;
        !matches!(answer, Ok(Ok(_)))
    }

    /// Whether the cluster may be older than what has been seen of it. A restore of etcd can be over
    /// before the watch tries again, and then no outage shows.
    async fn may_have_gone_back(&self, api: &Api<RawObject>) -> bool {
        let first_only = ListParams::default().limit(1);
        let Ok(Ok(listed)) = timeout(ANSWER_TIMEOUT, api.list(&first_only)).await else {
            // With no answer, a restore cannot be ruled out.
            return true;
        };
        let version = as_number(listed.metadata.resource_version.as_deref());
        version.is_some_and(|version| version < self.newest_version)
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

fn as_number(resource_version: Option<&str>) -> Option<u64> {
    resource_version?.parse().ok()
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

fn status_code(error: &watcher::Error) -> Option<u16> {
    if let watcher::Error::WatchError(status) = error {
        return Some(status.code);
    }
    match cause(error)? {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}
