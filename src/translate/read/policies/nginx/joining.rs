//! Finds the main Ingress that a canary's path joins, and refuses a canary with a guard that the main
//! lacks.

use super::canary::{Attached, Canary, is_same};
use super::server::{Member, Server};
use super::{names, table};
use crate::model::Kind;
use crate::model::fault::ForeignFault;
use crate::model::hostname::Host;
use crate::translate::read::ingress::written::WrittenPath;
use crate::translate::read::offer::LanWish;
use crate::translate::read::policies::probe;
use crate::translate::read::reader::Reader;
use std::rc::Rc;

/// Joins one of a canary's paths to the oldest Ingress that has the same, or says why not.
pub fn attach<'a>(
    reader: &mut Reader,
    canary: &Rc<Canary<'a>>,
    host: &Host,
    path: WrittenPath<'a>,
    server: Option<&mut Server<'a>>,
) -> Result<(), ForeignFault> {
    let no_main = || ForeignFault::NoMain {
        host: host.clone(),
        path: path.text.into(),
    };
    let server = server.ok_or_else(no_main)?;
    let has_path = |member: &&Member| member.paths.iter().any(|other| is_same(other, &path));
    let main = server.members.iter().find(has_path).ok_or_else(no_main)?;
    let mut others = server.canaries.iter();
    if let Some(first) = others.find(|other| other.joins(main.key, &path)) {
        return Err(ForeignFault::SecondCanary {
            host: host.clone(),
            path: path.text.into(),
            first: first.canary.written.source.key.clone(),
        });
    }
    let extra_guard = compare_annotations(reader, canary, main);
    if let Some(guard) = extra_guard.or_else(|| extra_protection(reader, canary, host, main)) {
        let main = main.key.clone();
        return Err(ForeignFault::CanaryGuard { guard, main });
    }

    // What closed the canary has been reported.
    if !canary.written.closed.paths && !canary.written.closed.host {
        server.canaries.push(Attached {
            canary: canary.clone(),
            path,
            main: main.key,
        });
    }
    Ok(())
}

/// Reports the settings in which the canary differs from the main, and returns a guard in which
/// it does.
fn compare_annotations(reader: &mut Reader, canary: &Canary, main: &Member) -> Option<String> {
    let mut guard = None;
    for (name, text) in canary.written.texts() {
        let is_honoured = table::find(name).is_some_and(table::Annotation::is_honoured);
        let is_mains = main.settings.written.text(name) == Some(text);
        if name.contains("canary") || !is_honoured || is_mains {
            continue;
        }
        if names::may_guard(name) {
            guard = Some(format!("this value of the annotation {name}"));
        } else {
            let main = main.key.clone();
            let fault = ForeignFault::TakenFromMain { main }.into();
            canary.written.complain(reader, name, fault);
        }
    }
    guard
}

/// A guard of another spelling that the main lacks.
fn extra_protection(
    reader: &mut Reader,
    canary: &Canary,
    host: &Host,
    main: &Member,
) -> Option<String> {
    let canary = Rc::new(reader.offerer(&canary.written.source, Vec::new()));
    let main = Rc::new(reader.offerer(&main.key.of(Kind::Ingress), Vec::new()));
    let main_has_login = main.login.is_required || !main.login.policies.is_empty();
    if (canary.login.is_required && !main_has_login)
        || !canary.login.policies.is_subset(&main.login.policies)
    {
        return Some("a login by Cloudflare Access".into());
    }
    if canary.lan != LanWish::Everywhere && canary.lan != main.lan {
        return Some("this value of the annotation lan".into());
    }
    let of_main = probe::demands(reader, &main, host);
    let of_canary = probe::demands(reader, &canary, host);
    let has_more = of_canary.iter().any(|demand| !of_main.contains(demand));
    has_more.then(|| "a guard from a policy, a Middleware or another annotation".into())
}
