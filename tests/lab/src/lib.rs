//! The lab: real etcd, kube-apiserver, Envoy and cloudflared, and a stand-in for Cloudflare's own
//! servers.
//!
//! A test makes a [`Lab`], applies objects to its cluster, and then waits with [`settles`] or
//! [`eventually`] for what a visitor, the cluster or Cloudflare should see.

pub mod browser;
pub mod cgroup;
pub mod cloudflare;
pub mod cluster;
pub mod consul;
pub mod contract;
pub mod echo;
pub mod envoy;
pub mod http;
mod lab;
pub mod manual;
pub mod pki;
pub mod process;
pub mod provider;
pub mod sandbox;
pub mod usage;

pub use lab::{Lab, NAMESPACE};

use serde_json::Value;
use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// This is generous, because tests share two cores. Nothing waits this long unless it is about to
/// fail.
pub const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub fn repository() -> PathBuf {
    let lab = Path::new(env!("CARGO_MANIFEST_DIR"));
    lab.ancestors()
        .nth(2)
        .expect("the lab lies in tests/lab")
        .into()
}

/// Polls until `check` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep(POLL_INTERVAL);
    }
}

/// Polls until `is_so` returns true.
#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    eventually(what, || is_so().then_some(()));
}

/// Polls until `read` gives `expected`, and otherwise fails with the last value read.
#[track_caller]
pub fn settles<T: PartialEq<E> + Debug, E: Debug>(mut read: impl FnMut() -> T, expected: E) {
    let started = Instant::now();
    loop {
        let value = read();
        if value == expected {
            return;
        }
        assert!(
            started.elapsed() < PATIENCE,
            "expected {expected:?}, and still have {value:?}"
        );
        sleep(POLL_INTERVAL);
    }
}

/// A JSON string, or the empty text.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A JSON array's items, or none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON object's fields, or none.
fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// A place is `namespace/name`, or only a name in the namespace `default`.
fn split_place(place: &str) -> (&str, &str) {
    place.split_once('/').unwrap_or(("default", place))
}
