//! The folder of `--state-dir`. It holds tunnel tokens and Envoy's admin socket, so it must be this
//! process's alone.

use anyhow::{anyhow, ensure};
use nix::fcntl::{Flock, FlockArg};
use nix::unistd::geteuid;
use std::fs::{DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

const OWNER_ONLY: u32 = 0o700;

/// Makes the folder, closes it to other users, and locks it for as long as the result lives.
pub fn lock(folder: &Path) -> anyhow::Result<Flock<File>> {
    DirBuilder::new()
        .recursive(true)
        .mode(OWNER_ONLY)
        .create(folder)?;
    let handle = File::open(folder)?;
    let owner = handle.metadata()?.uid();
    ensure!(owner == geteuid().as_raw(), "it belongs to another user");
    handle.set_permissions(Permissions::from_mode(OWNER_ONLY))?;
    Flock::lock(handle, FlockArg::LockExclusiveNonblock)
        .map_err(|_| anyhow!("another edgepod is using it"))
}
