//! Envoy's admin socket.

use super::Settings;
use super::liveness::PROBE_TIMEOUT;
use crate::telemetry::probe;
use bytes::Bytes;
use http::{Method, Response};
use std::path::PathBuf;
use tokio::net::UnixStream;
use url::form_urlencoded::Serializer;

/// Each call gives `None` if Envoy does not answer.
pub struct Admin {
    pub socket: PathBuf,
}

impl Admin {
    pub fn of(settings: &Settings) -> Self {
        let socket = settings.state_dir.join("envoy-admin.sock");
        Self { socket }
    }

    pub async fn ask(&self, method: Method, path: &str) -> Option<Response<Bytes>> {
        let connect = UnixStream::connect(&self.socket);
        probe::ask(connect, method, path, PROBE_TIMEOUT).await.ok()
    }

    /// The statistics whose names end in `suffix`, as lines of `name: value`.
    pub async fn statistics(&self, suffix: &str) -> Option<String> {
        self.page("/stats", &format!("{suffix}$")).await
    }

    /// What has happened at each endpoint of the clusters whose names contain `part`, as lines of
    /// `cluster::address::name::value`.
    pub async fn endpoints(&self, part: &str) -> Option<String> {
        self.page("/clusters", part).await
    }

    /// How many bytes Envoy has freed, and not yet given back to the kernel.
    pub async fn free_heap(&self) -> Option<u64> {
        let reply = self.ask(Method::GET, "/memory").await?;
        let figures: serde_json::Value = serde_json::from_slice(reply.body()).ok()?;
        figures["pageheap_free"].as_str()?.parse().ok()
    }

    async fn page(&self, path: &str, filter: &str) -> Option<String> {
        let target = with_query(path, [("filter", filter)]);
        let reply = self.ask(Method::GET, &target).await?;
        Some(String::from_utf8_lossy(reply.body()).into_owned())
    }

    /// Changes settings of Envoy's runtime, until it ends. An empty value removes one.
    pub async fn set(&self, settings: &[(String, String)]) -> Option<()> {
        let target = with_query(
            "/runtime_modify",
            settings.iter().map(|(key, value)| (&**key, &**value)),
        );
        let reply = self.ask(Method::POST, &target).await?;
        reply.status().is_success().then_some(())
    }
}

fn with_query<'a>(path: &str, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let query = Serializer::new(String::new()).extend_pairs(pairs).finish();
    // Envoy does not read a plus sign as a space.
    format!("{path}?{}", query.replace('+', "%20"))
}
