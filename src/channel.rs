//! Watch channels.

use tokio::sync::watch;

/// Wakes the receivers only if the value is new.
pub fn update<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    channel.send_if_modified(|current| *current != value && (*current = value, true).1);
}
