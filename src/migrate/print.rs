//! A report as text. What would be public comes last, where a terminal leaves it in sight.

use super::report::{Entry, Finding, Level, Report};
use crate::check::rules::Served;
use itertools::Itertools;
use std::io::{self, Write};
use tabwriter::TabWriter;

impl Report {
    pub fn print_manifests(&self, mut out: impl Write) -> anyhow::Result<()> {
        for manifest in &self.manifests {
            write!(out, "---\n{}", serde_saphyr::to_string(manifest)?)?;
        }
        Ok(())
    }

    pub fn print(&self, mut out: impl Write) -> io::Result<()> {
        for entry in &self.objects {
            print_entry(&mut out, entry)?;
        }
        writeln!(out)?;
        self.print_public(&mut out)?;
        writeln!(out)?;
        for finding in &self.findings {
            writeln!(out, "{}", line(finding))?;
        }
        writeln!(out, "{}", self.summary())
    }

    fn print_public(&self, out: &mut impl Write) -> io::Result<()> {
        if self.public.is_empty() {
            return writeln!(out, "Nothing would be on the internet.");
        }
        let mut out = TabWriter::new(out);
        writeln!(out, "ON THE INTERNET\tPATH\tGUARD\tOBJECT")?;
        for rule in &self.public {
            let guards = if rule.guards.is_empty() {
                "NONE".into()
            } else {
                rule.guards.join(" + ")
            };
            let host = &rule.host;
            writeln!(out, "{host}\t{}\t{guards}\t{}", rule.path, rule.object)?;
        }
        out.flush()
    }

    fn summary(&self) -> String {
        if self.objects.is_empty() {
            return "No Ingress, Gateway or route was found.".into();
        }
        let verdicts = self.objects.iter().map(|entry| entry.verdict).sorted();
        let counts = verdicts
            .dedup_with_count()
            .map(|(count, verdict)| format!("{verdict}: {count}"))
            .join(", ");
        let of_objects = self.objects.iter().flat_map(|entry| &entry.findings);
        let warnings = of_objects
            .chain(&self.findings)
            .filter(|finding| finding.level == Level::Warning)
            .count();
        let manifests = self.manifests.len();
        format!("{counts}; warnings: {warnings}; manifests: {manifests}. Nothing was applied.")
    }
}

fn print_entry(out: &mut impl Write, entry: &Entry) -> io::Result<()> {
    writeln!(out, "{}: {}", entry.title(), entry.verdict)?;
    for rule in &entry.rules {
        let Served { host, path, .. } = rule;
        let entrances = rule.describe_entrances(&entry.rules);
        let protection = match rule.fails {
            Some(status) if rule.is_open() => format!("answers {status}"),
            Some(status) => format!("{}, then answers {status}", rule.protection()),
            None if rule.is_open() && rule.redirects => "redirects".into(),
            None if rule.is_open() => "no guard".into(),
            None => rule.protection(),
        };
        writeln!(out, "  {host} {path} ({entrances}): {protection}")?;
    }
    for finding in &entry.findings {
        writeln!(out, "  {}", line(finding))?;
    }
    Ok(())
}

/// A message can quote a user's text, which must not pass for another line of the report.
fn line(finding: &Finding) -> String {
    let message = finding.message.replace(char::is_control, " ");
    format!("{}: {message}", finding.level)
}
