//! The outcome of each of `doctor`'s checks, and how they are printed.

use crate::cli::output::{Colour, printable};
use crate::diagnose::finding::{Finding, Verdict};
use crate::model::Fault;
use serde::Serialize;
use std::io::{self, Write};

#[derive(Default, Serialize)]
pub struct Report {
    /// The check that is blamed. As a rule it is the first that failed.
    pub cause: Option<Check>,
    pub checks: Vec<Check>,
}

#[derive(Clone, Serialize)]
pub struct Check {
    name: String,
    pub result: Verdict,
    reason: Option<String>,
    /// The cause and the cure, or why it was not tried.
    message: Option<String>,
    /// What shows that it is ok.
    #[serde(skip_serializing_if = "Option::is_none")]
    evidence: Option<String>,
}

impl Report {
    pub fn add(&mut self, name: &str, finding: &Finding) {
        self.name_as_cause(name, finding);
        self.checks.push(Check::new(name, finding));
    }

    /// It does nothing unless the finding is the first failure.
    pub fn name_as_cause(&mut self, name: &str, finding: &Finding) {
        if self.cause.is_none() && finding.verdict() == Verdict::Failed {
            self.cause = Some(Check::new(name, finding));
        }
    }

    /// The check stays failed, and the next failure is named as the cause in its place.
    pub fn withdraw_cause(&mut self, name: &str) {
        self.cause.take_if(|cause| cause.name == name);
    }

    pub fn pass(&mut self, name: &str) {
        self.add(name, &Finding::Ok(String::new()));
    }

    /// Records a fault that does not keep a request from being served today.
    pub fn warn(&mut self, name: &str, fault: &Fault) {
        self.add(name, &Finding::Warning(fault.clone()));
    }

    pub fn fail(&mut self, name: &str, fault: &Fault) {
        self.add(name, &Finding::Failed(fault.clone()));
    }

    pub fn record(&mut self, name: &str, outcome: Result<(), Fault>) {
        self.add(name, &outcome.into());
    }

    /// Records a check whose value later checks need, and returns that value if it passed.
    pub fn require<T>(&mut self, name: &str, outcome: Result<T, Fault>) -> Option<T> {
        match &outcome {
            Ok(_) => self.pass(name),
            Err(fault) => self.fail(name, fault),
        }
        outcome.ok()
    }

    pub fn append(&mut self, later: &Self) {
        if self.cause.is_none() {
            self.cause.clone_from(&later.cause);
        }
        self.checks.extend_from_slice(&later.checks);
    }

    /// The name of the check that is blamed.
    pub fn first_failure(&self) -> Option<&str> {
        Some(&self.cause.as_ref()?.name)
    }

    pub fn is_clean(&self) -> bool {
        self.checks.iter().all(|check| check.result <= Verdict::Ok)
    }

    pub fn has_passed(&self, name: &str) -> bool {
        self.with(Verdict::Ok).any(|check| check.name == name)
    }

    fn with(&self, result: Verdict) -> impl Iterator<Item = &Check> {
        self.checks
            .iter()
            .filter(move |check| check.result == result)
    }

    /// Whether a check has told of this fault, alone or within another.
    pub fn mentions(&self, fault: &Fault) -> bool {
        let message = fault.message();
        self.checks
            .iter()
            .filter_map(|check| check.message.as_ref())
            .any(|told| told.contains(&message))
    }

    /// Prints a line for each check, then the warnings in full, then the cause.
    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        for check in &self.checks {
            let verdict = label(check.result);
            let details = [&check.reason, &check.message, &check.evidence];
            match details.into_iter().flatten().next() {
                Some(detail) => writeln!(out, "{verdict} {} ({})", check.name, printable(detail))?,
                None => writeln!(out, "{verdict} {}", check.name)?,
            }
        }
        for check in self.with(Verdict::Warning) {
            writeln!(out, "\nWarning, {}: {}", check.name, check.message())?;
        }
        if let Some(cause) = &self.cause {
            let name = Colour::Red.paint(&cause.name);
            return writeln!(out, "\n{name}: {}", cause.message());
        }
        match self.with(Verdict::Unknown).count() {
            0 => writeln!(out, "\nNothing is wrong."),
            count => writeln!(
                out,
                "\nNothing is wrong in what could be tried. Unknown: {count}."
            ),
        }
    }
}

impl Check {
    fn new(name: &str, finding: &Finding) -> Self {
        let text = Some(finding.text()).filter(|text| !text.is_empty());
        let (reason, message, evidence) = match finding {
            Finding::Ok(_) => (None, None, text),
            Finding::Skipped(_) | Finding::Unknown(_) => (None, text, None),
            Finding::Warning(fault) | Finding::Failed(fault) => {
                (Some(fault.reason().into()), Some(fault.message()), None)
            }
        };
        Self {
            name: name.into(),
            result: finding.verdict(),
            reason,
            message,
            evidence,
        }
    }

    fn message(&self) -> String {
        printable(self.message.as_deref().unwrap_or_default())
    }
}

/// The verdict in its colour, padded to the width of the longest.
fn label(verdict: Verdict) -> String {
    let colour = match verdict {
        Verdict::Failed => Colour::Red,
        Verdict::Warning | Verdict::Unknown => Colour::Yellow,
        Verdict::Ok | Verdict::Skipped => Colour::Green,
    };
    let word: &str = verdict.into();
    colour.paint(&format!("{word:7}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn the_cause_is_the_first_failure_and_no_warning() {
        let mut report = Report::default();
        report.pass("CRDs");
        report.add("RBAC", &Finding::Skipped("you may not ask".into()));
        report.warn("a second way in", &Fault::stored("OneWayIn", "one node"));
        assert_eq!(report.first_failure(), None);

        report.fail("zones", &Fault::stored("NoZone", "no zone"));
        report.fail("ports", &Fault::stored("NoFreePort", "no port"));
        let printed = json!(report);
        assert_eq!(
            printed["cause"],
            json!({"name": "zones", "result": "failed", "reason": "NoZone", "message": "no zone"})
        );
        for (index, result) in ["ok", "skipped", "warning", "failed"].iter().enumerate() {
            assert_eq!(printed["checks"][index]["result"], *result);
        }
    }
}
