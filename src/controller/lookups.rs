//! Resolves ExternalNames. edgepod does it, not Envoy, so that the address that is checked is the
//! one that is dialled.

use crate::channel;
use crate::translate::Lookups;
use futures::StreamExt;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

const REFRESH: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(5);
/// How long a new model waits for a new name, so that its route does not start out with no endpoint.
const PATIENCE: Duration = Duration::from_secs(1);
const CONCURRENT_LOOKUPS: usize = 8;

/// A name's addresses, or why it has none.
type Answer = Result<Vec<IpAddr>, String>;

#[derive(Default)]
pub struct Resolver {
    names: watch::Sender<BTreeSet<String>>,
    lookups: watch::Sender<Arc<Lookups>>,
}

impl Resolver {
    pub fn lookups(&self) -> Arc<Lookups> {
        self.lookups.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Lookups>> {
        self.lookups.subscribe()
    }

    /// Sets the names to follow. Returns whether there were new ones to wait for.
    pub async fn follow(&self, names: &BTreeSet<String>) -> bool {
        let has_new = !names.is_subset(&self.names.borrow());
        channel::update(&self.names, names.clone());
        if has_new {
            let has_all =
                |lookups: &Arc<Lookups>| names.iter().all(|name| lookups.contains_key(name));
            timeout(PATIENCE, self.subscribe().wait_for(has_all))
                .await
                .ok();
        }
        has_new
    }

    /// Never returns.
    pub async fn run(&self) {
        let mut changes = self.names.subscribe();
        loop {
            let names = changes.borrow_and_update().clone();
            self.forget_all_but(&names);
            tokio::select! {
                () = self.resolve_and_pause(&names) => {}
                _ = changes.changed() => {}
            }
        }
    }

    fn forget_all_but(&self, names: &BTreeSet<String>) {
        self.lookups.send_if_modified(|lookups| {
            let before = lookups.len();
            Arc::make_mut(lookups).retain(|name, _| names.contains(name));
            lookups.len() < before
        });
    }

    async fn resolve_and_pause(&self, names: &BTreeSet<String>) {
        futures::stream::iter(names)
            .for_each_concurrent(CONCURRENT_LOOKUPS, |name| self.refresh(name))
            .await;
        let all_resolve = self.lookups.borrow().values().all(Result::is_ok);
        sleep(if all_resolve { REFRESH } else { RETRY }).await;
    }

    async fn refresh(&self, name: &str) {
        let answer = resolve(name).await;
        self.lookups.send_if_modified(|lookups| {
            if !is_news(lookups.get(name), &answer) {
                return false;
            }
            Arc::make_mut(lookups).insert(name.into(), answer);
            true
        });
    }
}

/// The addresses are sorted, so that the order of an answer is no change.
async fn resolve(name: &str) -> Answer {
    let sockets = tokio::net::lookup_host((name, 0))
        .await
        .map_err(|error| error.to_string())?;
    let addresses: BTreeSet<IpAddr> = sockets.map(|socket| socket.ip()).collect();
    Ok(addresses.into_iter().collect())
}

fn is_news(known: Option<&Answer>, answer: &Answer) -> bool {
    match (known, answer) {
        (None, _) => true,
        // While DNS is down, the last addresses stay.
        (Some(Ok(_)), Err(_)) => false,
        (Some(known), _) => known != answer,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_does_not_replace_addresses() {
        let one: Answer = Ok(vec![[192, 0, 2, 1].into()]);
        let other: Answer = Ok(vec![[192, 0, 2, 2].into()]);
        let failure: Answer = Err("no such host".into());
        let cases = [
            (None, &failure, true),
            (Some(&one), &one, false),
            (Some(&one), &other, true),
            (Some(&one), &failure, false),
            (Some(&failure), &failure, false),
            (Some(&failure), &one, true),
        ];
        for (known, answer, expected) in cases {
            assert_eq!(is_news(known, answer), expected, "{known:?}, {answer:?}");
        }
    }
}
