//! Keeps a snapshot of the cluster current.
//!
//! Each of the snapshot's collections has one watch, in `follower.rs`. All of them write to the
//! `Cache`, which wakes its one reader when something that matters has changed.

mod definition;
mod follower;
mod raw;
mod survivors;
mod urgency;

pub use survivors::Survivors;
pub use urgency::Followed;

use crate::api::collection::{Collection, Need};
use crate::model::Key;
use crate::translate::{Metadata, Snapshot};
use follower::Follower;
use futures::FutureExt;
use futures::stream::{FuturesUnordered, StreamExt};
use kube::Client;
use kube::runtime::watcher;
use raw::RawObject;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use urgency::{Gist, Urgency};

/// How long a change that moves no traffic waits for one that does, to share its translation.
const ECHO_PATIENCE: Duration = Duration::from_millis(300);

pub struct Cache {
    client: Client,
    snapshot: RefCell<Snapshot>,
    /// The collections whose first list is still to come. A kind can have more than one.
    unlisted: RefCell<Vec<&'static Collection>>,
    followed: RefCell<Option<Followed>>,
    changed: Notify,
    /// Told of the changes that can wait, such as the echoes of what a translation has had written.
    echoed: Notify,
    may_watch: CancellationToken,
    /// Cancelled once a watch has found the API server away.
    outage: CancellationToken,
    survivors: Survivors,
}

impl Cache {
    pub fn new(client: Client) -> Self {
        let at_once = CancellationToken::new();
        at_once.cancel();
        Self::watching_after(client, at_once, Survivors::default())
    }

    /// A cache that lists at once, and watches once `may_watch` is cancelled. No change is lost by
    /// the wait, since each watch goes on from its list.
    pub fn watching_after(
        client: Client,
        may_watch: CancellationToken,
        survivors: Survivors,
    ) -> Self {
        Self {
            client,
            snapshot: RefCell::default(),
            unlisted: RefCell::new(Snapshot::collections().iter().collect()),
            followed: RefCell::default(),
            changed: Notify::new(),
            echoed: Notify::new(),
            may_watch,
            outage: CancellationToken::new(),
            survivors,
        }
    }

    /// Runs the watches, and never returns. `namespace` is edgepod's own.
    pub async fn run(&self, namespace: &str) {
        let mut watches: FuturesUnordered<_> = Snapshot::collections()
            .iter()
            .map(|collection| Follower::new(self, collection).run(namespace))
            .collect();
        while watches.next().await.is_some() {}
    }

    /// Waits for a change. Returns nothing until every list has been read, because a partial view
    /// looks like deletions.
    pub async fn next(&self) -> Snapshot {
        loop {
            tokio::select! {
                () = self.changed.notified() => {}
                () = self.echo_is_due() => {}
            }
            // The snapshot has every change so far.
            self.echoed.notified().now_or_never();
            if self.unlisted.borrow().is_empty() {
                return self.snapshot.borrow().clone();
            }
        }
    }

    async fn echo_is_due(&self) {
        self.echoed.notified().await;
        sleep(ECHO_PATIENCE).await;
    }

    /// Returns once the API server has been away. It may come back with an older etcd, in which a
    /// watch that goes on from where it was hears nothing, so this cache must then be dropped.
    pub async fn outdated(&self) {
        self.outage.cancelled().await;
    }

    /// Call it for each snapshot before anything is awaited.
    pub fn follow(&self, services: Followed) {
        self.followed.replace(Some(services));
    }

    /// Makes `next` return, for a change outside the cluster.
    pub fn touch(&self) {
        self.changed.notify_one();
    }

    /// The kinds of which a list is still to come.
    pub fn unsynced(&self) -> Vec<String> {
        let unlisted = self.unlisted.borrow();
        let kinds: BTreeSet<_> = unlisted
            .iter()
            .map(|collection| collection.resource.kind.clone())
            .collect();
        kinds.into_iter().collect()
    }

    /// As `touch`, for what can wait a moment.
    pub fn touch_soon(&self) {
        self.echoed.notify_one();
    }

    fn is_listed(&self, collection: &Collection) -> bool {
        let unlisted = self.unlisted.borrow();
        !unlisted.iter().any(|other| other.field == collection.field)
    }

    fn replace(&self, collection: &Collection, mut list: List) {
        self.survivors.add_to(collection, &mut list.objects);
        let mut snapshot = self.snapshot.borrow_mut();
        snapshot.replace(collection, list.objects, &list.unreadable);
        snapshot.lost_crds.remove(&collection.resource.kind);
        self.unlisted
            .borrow_mut()
            .retain(|other| other.field != collection.field);
        self.touch();
    }

    fn is_terminating(&self, collection: &Collection, key: &Key) -> bool {
        let snapshot = self.snapshot.borrow();
        let metadata = snapshot.metadata_in(collection, key);
        metadata.is_some_and(Metadata::is_terminating)
    }

    fn note_lost_crd(&self, collection: &Collection) {
        let mut snapshot = self.snapshot.borrow_mut();
        for key in snapshot.keys_in(collection) {
            let manifest = snapshot.manifest(collection, &key).unwrap_or_default();
            self.survivors.keep(collection, &key, manifest);
        }
        if collection.need == Need::Required {
            snapshot.lost_crds.insert(collection.resource.kind.clone());
            self.touch();
        }
    }

    fn insert(&self, collection: &Collection, object: &RawObject) {
        let key = object.identity.key();
        let before = self.gist(collection, &key);
        self.survivors.forget(collection, &key);
        let outcome =
            self.snapshot
                .borrow_mut()
                .insert_text(collection, &object.identity, object.json());
        match outcome {
            Ok(()) => self.announce(&before, &self.gist(collection, &key)),
            // The snapshot notes an object that cannot be read, and the translation reports it.
            Err(_) => self.touch(),
        }
    }

    fn remove(&self, collection: &Collection, key: &Key) {
        let before = self.gist(collection, key);
        self.snapshot.borrow_mut().remove(collection, key);
        self.announce(&before, &Gist::Absent);
    }

    fn gist(&self, collection: &Collection, key: &Key) -> Gist {
        let followed = self.followed.borrow();
        Gist::of(&self.snapshot.borrow(), collection, key, followed.as_ref())
    }

    fn announce(&self, before: &Gist, after: &Gist) {
        match urgency::of_change(before, after) {
            Urgency::None => {}
            Urgency::Soon => self.touch_soon(),
            Urgency::Now => self.touch(),
        }
    }
}

/// A list of one collection. It is gathered aside, page by page, and takes effect as a whole.
#[derive(Default)]
struct List {
    objects: Snapshot,
    /// The objects that keep their last readable version.
    unreadable: Vec<Key>,
}

impl List {
    fn add(&mut self, collection: &Collection, object: &RawObject) {
        let outcome = self
            .objects
            .insert_text(collection, &object.identity, object.json());
        if outcome.is_err() {
            self.unreadable.push(object.identity.key());
        }
    }
}

/// The failed call behind a watch's error, if there was one.
pub fn cause(error: &watcher::Error) -> Option<&kube::Error> {
    match error {
        watcher::Error::InitialListFailed(cause)
        | watcher::Error::WatchStartFailed(cause)
        | watcher::Error::WatchFailed(cause) => Some(cause),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::names::SERVICE_NAME_LABEL;
    use kube::client::Body;
    use serde_json::{Value, json};
    use tokio::time::Instant;

    /// A cache that has listed nothing, and follows the Service `apps/routed`.
    fn cache() -> Cache {
        let no_server = tower::service_fn(|_: http::Request<Body>| {
            std::future::pending::<Result<http::Response<Body>, std::io::Error>>()
        });
        let cache = Cache::new(Client::new(no_server, "default"));
        cache.follow(Followed {
            backends: std::sync::Arc::new([Key::new("apps", "routed")].into_iter().collect()),
            own: [Key::new("apps", "control"), Snapshot::api_service()],
        });
        cache
    }

    fn insert(cache: &Cache, manifest: &Value) {
        let object = serde_json::from_str(&manifest.to_string()).unwrap();
        cache.insert(Snapshot::collection_of(manifest).unwrap(), &object);
    }

    fn slice_of(service: &str) -> Value {
        let labels = json!({SERVICE_NAME_LABEL: service});
        let metadata = json!({"namespace": "apps", "name": "one", "labels": labels});
        json!({"kind": "EndpointSlice", "metadata": metadata})
    }

    /// Waits as the translator does, for at most a second.
    async fn felt_urgency(cache: &Cache) -> Urgency {
        let started = Instant::now();
        tokio::select! {
            biased;
            _ = cache.next() => if started.elapsed().is_zero() { Urgency::Now } else { Urgency::Soon },
            () = tokio::time::sleep(Duration::from_secs(1)) => Urgency::None,
        }
    }

    fn is_woken(cache: &Cache) -> bool {
        cache.next().now_or_never().is_some()
    }

    #[tokio::test]
    async fn the_reader_is_woken_only_after_the_last_list() {
        let cache = cache();
        let (last, others) = Snapshot::collections().split_last().unwrap();
        for collection in others {
            cache.replace(collection, List::default());
        }
        assert!(!is_woken(&cache));
        assert_eq!(cache.unsynced(), [last.resource.kind.as_str()]);
        cache.replace(last, List::default());
        assert!(is_woken(&cache));
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_status_waits_for_a_change_that_moves_traffic() {
        let cache = cache();
        cache.unlisted.take();
        let steps = [
            (json!({"generation": 1}), Duration::ZERO),
            (json!({"generation": 1}), ECHO_PATIENCE),
            (json!({"generation": 2}), Duration::ZERO),
            (
                json!({"generation": 2, "annotations": {"a": "b"}}),
                Duration::ZERO,
            ),
        ];
        for (version, (mut metadata, wait)) in steps.into_iter().enumerate() {
            metadata["name"] = json!("one");
            metadata["resourceVersion"] = json!(version.to_string());
            let manifest = json!({"kind": "Ingress", "metadata": metadata});
            insert(&cache, &manifest);

            let started = tokio::time::Instant::now();
            cache.next().await;
            assert_eq!(started.elapsed(), wait, "{manifest}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn services_and_their_endpoints_are_as_urgent_as_their_use() {
        let cache = cache();
        cache.unlisted.take();
        let service = |name: &str, annotation: &str| {
            let annotations = json!({annotation: "true"});
            let metadata = json!({"namespace": "apps", "name": name, "annotations": annotations});
            json!({"kind": "Service", "metadata": metadata})
        };
        let ours = "cloudflare.unmango.dev/hostname";
        // Each slice is a new version of the same one.
        let steps = [
            (slice_of("other"), Urgency::None),
            (slice_of("routed"), Urgency::Now),
            (slice_of("other"), Urgency::Now),
            (slice_of("other"), Urgency::None),
            (slice_of("control"), Urgency::Now),
            (service("other", "note"), Urgency::Soon),
            (service("routed", "note"), Urgency::Now),
            (service("published", ours), Urgency::Now),
            (service("published", "note"), Urgency::Now),
        ];
        for (manifest, urgency) in steps {
            insert(&cache, &manifest);
            assert_eq!(felt_urgency(&cache).await, urgency, "{manifest}");
        }
    }
}
