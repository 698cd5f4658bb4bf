//! A report as text.

use super::report::{Object, Report, Tunnel};
use super::rules::Served;
use crate::model::Key;
use itertools::Itertools;
use std::io::{self, Write};
use tabwriter::TabWriter;

/// The kinds that belong to no class, and whose status only a reconciler would write.
const CLASSLESS_KINDS: [&str; 4] = [
    "DnsRecord",
    "Cloudflared",
    "CloudflareAccessPolicy",
    "CloudflareLoadBalancer",
];

impl Report {
    /// One line for each refusal, with its file and its object.
    pub fn refusals(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for object in &self.objects {
            let file = object.file.as_deref().unwrap_or("(generated)");
            let title = title(object);
            for refusal in &object.refusals {
                let reason = &refusal.reason;
                lines.push(format!("{file}: {title}: {reason}: {}", refusal.message));
            }
        }
        lines
    }

    pub fn print(&self, out: impl Write) -> io::Result<()> {
        let mut out = TabWriter::new(out);
        writeln!(out, "OBJECT\tSTATUS")?;
        for object in &self.objects {
            writeln!(out, "{}\t{}", title(object), summary(object))?;
        }
        self.print_guards(&mut out)?;
        writeln!(out, "\nTUNNEL\tFROM\tTO")?;
        for tunnel in &self.tunnels {
            print_tunnel(&mut out, tunnel)?;
        }
        writeln!(out, "\nRECORD\tTYPE\tCONTENT")?;
        for record in &self.records {
            let name = &record.name;
            writeln!(out, "{name}\t{}\t{}", record.r#type, record.content)?;
        }
        if let Some(envoy) = &self.envoy {
            writeln!(out, "\n{}", serde_json::to_string_pretty(envoy)?)?;
        }
        out.flush()
    }

    /// Prints every rule of each object that has a guarded or a closed one, so that a gap shows.
    fn print_guards(&self, out: &mut impl Write) -> io::Result<()> {
        let is_guarded = |object: &&Object| !object.rules.iter().all(Served::is_open);
        let guarded: Vec<_> = self.objects.iter().filter(is_guarded).collect();
        if !guarded.is_empty() {
            writeln!(out, "\nOBJECT\tRULE\tON\tGUARD")?;
        }
        for object in guarded {
            let title = title(object);
            for rule in &object.rules {
                let Served { host, path, .. } = rule;
                let entrances = rule.describe_entrances(&object.rules);
                let protection = rule.protection();
                writeln!(out, "{title}\t{host} {path}\t{entrances}\t{protection}")?;
            }
        }
        Ok(())
    }
}

fn print_tunnel(out: &mut impl Write, tunnel: &Tunnel) -> io::Result<()> {
    let name = &tunnel.name;
    for rule in &tunnel.rules {
        let host = rule["hostname"].as_str().unwrap_or("*");
        let service = rule["service"].as_str().unwrap_or_default();
        match rule["path"].as_str() {
            Some(path) => writeln!(out, "{name}\t{host} {path}\t{service}")?,
            None => writeln!(out, "{name}\t{host}\t{service}")?,
        }
    }
    for network in &tunnel.routes {
        writeln!(out, "{name}\tWARP\t{network}")?;
    }
    Ok(())
}

fn title(object: &Object) -> String {
    let key = Key::new(&object.namespace, &object.name);
    format!("{} {key}", object.kind)
}

fn summary(object: &Object) -> String {
    if !object.refusals.is_empty() {
        let reasons = object.refusals.iter().map(|refusal| &refusal.reason);
        return format!("Refused: {}", reasons.sorted().dedup().join(", "));
    }
    if !object.followed_by.is_empty() {
        let services = object.followed_by.join(", ");
        return format!("Accepted: followed by Service {services}");
    }
    if object.status.is_null() && !CLASSLESS_KINDS.contains(&object.kind.as_str()) {
        return "Ignored: nothing here ties it to a class of edgepod's".into();
    }
    "Accepted".into()
}
