//! The outcome of one check, and the age of what it rests on.

use crate::model::Fault;
use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    /// It was tried, and the text is the evidence.
    Ok(String),
    /// It does not apply, for this reason.
    Skipped(String),
    /// It could not be tried, for this reason.
    Unknown(String),
    /// Requests are served all the same.
    Warning(Fault),
    Failed(Fault),
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Skipped,
    Ok,
    Unknown,
    Warning,
    Failed,
}

impl Finding {
    pub fn failed(fault: impl Into<Fault>) -> Self {
        Self::Failed(fault.into())
    }

    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Ok(_) => Verdict::Ok,
            Self::Skipped(_) => Verdict::Skipped,
            Self::Unknown(_) => Verdict::Unknown,
            Self::Warning(_) => Verdict::Warning,
            Self::Failed(_) => Verdict::Failed,
        }
    }

    /// The evidence, the reason, or the cause and the cure.
    pub fn text(&self) -> String {
        match self {
            Self::Ok(text) | Self::Skipped(text) | Self::Unknown(text) => text.clone(),
            Self::Warning(fault) | Self::Failed(fault) => fault.message(),
        }
    }

    /// The first of the worst.
    pub fn worst(findings: impl IntoIterator<Item = Self>) -> Option<Self> {
        let findings = findings.into_iter();
        findings.min_by_key(|finding| std::cmp::Reverse(finding.verdict()))
    }
}

impl From<Result<(), Fault>> for Finding {
    fn from(outcome: Result<(), Fault>) -> Self {
        match outcome {
            Ok(()) => Self::Ok(String::new()),
            Err(fault) => Self::Failed(fault),
        }
    }
}

/// How long ago a stored time is, such as `5m`.
pub fn age(time: &str) -> String {
    let Ok(time) = time.parse::<Timestamp>() else {
        return "an unknown time".into();
    };
    match Timestamp::now().duration_since(time).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// A fault that was read from a status, and not found now.
pub fn as_recorded(fault: Fault, time: &str) -> Fault {
    fault.within(format!("as recorded {} ago", age(time)))
}
