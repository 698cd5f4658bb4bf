//! The dashboard examines every few seconds. What costs many calls is kept for longer than that.

use std::time::Duration;
use tokio::time::Instant;

const WHILE_GOOD: Duration = Duration::from_secs(60);
/// A fault that has been mended should not be shown for long.
const WHILE_BAD: Duration = Duration::from_secs(10);

pub struct Kept<T>(Option<(T, Instant)>);

impl<T> Kept<T> {
    pub fn new() -> Self {
        Self(None)
    }

    pub async fn or_renew(
        &mut self,
        renew: impl Future<Output = T>,
        is_good: fn(&T) -> bool,
    ) -> &T {
        let fresh = self.0.take().filter(|(_, until)| Instant::now() < *until);
        let kept = match fresh {
            Some(kept) => kept,
            None => {
                let value = renew.await;
                let life = if is_good(&value) {
                    WHILE_GOOD
                } else {
                    WHILE_BAD
                };
                (value, Instant::now() + life)
            }
        };
        &self.0.insert(kept).0
    }
}
