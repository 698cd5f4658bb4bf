//! How one of a pod's child processes is doing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

pub const ENVOY: &str = "Envoy";
pub const CLOUDFLARED: &str = "cloudflared";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Child {
    pub pod: String,
    /// `Envoy` or `cloudflared`.
    pub program: String,
    /// The tunnel of a cloudflared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<String>,
    pub state: ChildState,
    /// When it came into that state, by its node's clock.
    pub since: String,
    /// How often it has died or hung in this container.
    pub restarts: u32,
    /// Why it last ended or lost the edge. It stays after the child has recovered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ChildState {
    #[default]
    Starting,
    Running,
    Disconnected,
    NoUplink,
    Hung,
    Restarting,
    CrashLooping,
    // A later release may report states that this one does not know.
    #[serde(other)]
    Unknown,
}

impl Child {
    pub fn is_envoy(&self) -> bool {
        self.program == ENVOY
    }

    pub fn is_running(&self) -> bool {
        self.state == ChildState::Running
    }

    pub fn connects(&self, tunnel: &str) -> bool {
        self.tunnel.as_deref() == Some(tunnel)
    }
}

/// Such as `Envoy in pod edgepod-1 keeps dying`.
impl fmt::Display for Child {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.program)?;
        if let Some(tunnel) = &self.tunnel {
            write!(formatter, " of tunnel {tunnel}")?;
        }
        let state = match self.state {
            ChildState::Starting => "is still starting",
            ChildState::Running if self.is_envoy() => "serves",
            ChildState::Running => "is connected",
            ChildState::Disconnected => "is not connected",
            ChildState::NoUplink => "has lost the uplink",
            ChildState::Hung => "does not answer",
            ChildState::Restarting => "has died",
            ChildState::CrashLooping => "keeps dying",
            ChildState::Unknown => "is in a state that this release does not know",
        };
        write!(formatter, " in pod {} {state}", self.pod)
    }
}
