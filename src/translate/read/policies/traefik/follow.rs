//! Finds the Middlewares that are named and reads them in their order, with the members of chains.

use super::lookup;
use super::middlewares::{self, Member, Step};
use super::walk::{Walk, waiver};
use crate::model::Key;
use crate::model::fault::TraefikFault;

/// Follows the names in an annotation of an object in `home`.
pub fn list(walk: &mut Walk, home: &str, list: &str) {
    for written in list.split(',').map(str::trim) {
        if !written.is_empty() {
            name(walk, home, written);
        }
    }
}

fn name(walk: &mut Walk, home: &str, written: &str) {
    let waiver = waiver(written);
    if walk.waivers.covers(&waiver) {
        return;
    }
    match lookup::find(walk.reader.snapshot, home, written) {
        Ok(key) => middleware(walk, &key),
        Err(fault) if walk.may_visit(&waiver) => walk.close(&waiver, fault),
        Err(_) => {}
    }
}

pub fn middleware(walk: &mut Walk, key: &Key) {
    let waiver = waiver(&key.name);
    if walk.waivers.covers(&waiver) || !walk.may_visit(&waiver) {
        return;
    }
    let Some(object) = walk.reader.snapshot.middleware(key) else {
        let name = key.to_string();
        return walk.close(&waiver, TraefikFault::NoMiddleware { name });
    };
    let outcome = if walk.chains.contains(key) {
        Err(TraefikFault::Circle.into())
    } else {
        middlewares::read(Step::new(walk, key), &object.spec)
    };
    match outcome {
        Ok(members) => chain(walk, key, &members),
        Err(fault) => walk.close(&waiver, fault.within(format!("Middleware {key}"))),
    }
}

fn chain(walk: &mut Walk, key: &Key, members: &[Member]) {
    let home = &key.namespace;
    walk.chains.push(key.clone());
    for member in members {
        if member.name.contains('@') {
            name(walk, home, &member.name);
        } else if member.namespace.is_empty() {
            middleware(walk, &Key::new(home, &member.name));
        } else {
            middleware(walk, &Key::new(&member.namespace, &member.name));
        }
    }
    walk.chains.pop();
}
