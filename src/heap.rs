//! Keeps the process as small as what it holds. A translation frees most of what it allocates, and glibc would keep
//! those pages for ever.

use std::time::Duration;
use tokio::sync::watch;

const PAUSE: Duration = Duration::from_secs(2);

/// Call it before any other thread starts, since each would get a heap of its own.
pub fn share_between_threads() {
    // SAFETY: it only sets a parameter of the allocator.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1)
    };
}

/// Not while changes keep coming, since the next would need the pages again. Never returns.
pub async fn release_free_pages<T>(mut changes: watch::Receiver<T>) {
    loop {
        while let Ok(Ok(())) = tokio::time::timeout(PAUSE, changes.changed()).await {}
        // SAFETY: it touches only memory that is free.
        #[cfg(target_env = "gnu")]
        unsafe {
            nix::libc::malloc_trim(0)
        };
    }
}
