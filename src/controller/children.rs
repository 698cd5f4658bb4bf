//! Writes the state of Envoy and of each cloudflared into the EdgePod's status.
//!
//! It has no use for the driver, since a child's state is no part of a view and starts no translation.

use super::context::Context;
use crate::cluster::write;
use crate::model::Kind;
use crate::model::child::{Child, ChildState};
use crate::translate::{Metadata, write::Write};
use serde_json::json;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const INTERVAL: Duration = Duration::from_secs(1);
/// An error's wording changes with each try, and an older CRD drops the field. Neither may cause a
/// stream of writes.
const REWRITE_AFTER: Duration = Duration::from_secs(30);
const MAX_LISTED: usize = 50;

/// Never returns.
pub(super) async fn keep_recorded(context: Context<'_>) {
    let mut last_write: Option<(Instant, Vec<ChildState>)> = None;
    loop {
        sleep(INTERVAL).await;
        let children = all_children(context);
        let states: Vec<ChildState> = children.iter().map(|child| child.state).collect();
        if let Some((at, written)) = &last_write
            && *written == states
            && at.elapsed() < REWRITE_AFTER
        {
            continue;
        }
        if let Some(write) = update(context, &children)
            && write::perform(context.kube, &write).await.is_ok()
        {
            last_write = Some((Instant::now(), states));
        }
    }
}

fn all_children(context: Context) -> Vec<Child> {
    let mut children = context.plane.roster.borrow().clone();
    children.extend(context.hub.children());
    children.sort_by_key(Child::is_running);
    children.truncate(MAX_LISTED);
    children
}

fn update(context: Context, children: &[Child]) -> Option<Write> {
    let moment = context.moments.borrow();
    let install = moment.view.install(context.settings)?;
    if install.status.as_ref()?.children == children {
        return None;
    }
    let metadata = &install.metadata;
    let target = metadata.key().of(Kind::EdgePod);
    let fields = json!({"children": children});
    Some(Write::status_fields(&target, metadata, fields))
}
