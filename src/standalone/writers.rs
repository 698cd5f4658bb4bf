//! Which files some process is in the middle of writing.
//!
//! Half of a manifest is often valid YAML, and the missing half may be a guard. A copy over a slow
//! link can pause for longer than any wait, so only the closing of the file shows that it is whole.

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

pub struct Writers {
    inotify: Inotify,
    folders: HashMap<WatchDescriptor, PathBuf>,
    unclosed: HashSet<PathBuf>,
}

impl Writers {
    pub fn new() -> nix::Result<Self> {
        Ok(Self {
            inotify: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?,
            folders: HashMap::new(),
            unclosed: HashSet::new(),
        })
    }

    /// Watching a folder again changes nothing.
    pub fn watch(&mut self, folder: &Path) -> nix::Result<()> {
        let events = AddWatchFlags::IN_MODIFY
            | AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_MOVE
            | AddWatchFlags::IN_DELETE;
        let descriptor = self.inotify.add_watch(folder, events)?;
        self.folders.insert(descriptor, folder.into());
        Ok(())
    }

    pub fn is_unclosed(&mut self, file: &Path) -> bool {
        self.catch_up();
        self.unclosed.contains(file)
    }

    fn catch_up(&mut self) {
        while let Ok(events) = self.inotify.read_events() {
            for event in events {
                // The closing of any file may be among the events that were lost.
                if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                    self.unclosed.clear();
                }
                let (Some(folder), Some(name)) = (self.folders.get(&event.wd), event.name) else {
                    continue;
                };
                let file = folder.join(name);
                if event.mask.contains(AddWatchFlags::IN_MODIFY) {
                    self.unclosed.insert(file);
                } else {
                    self.unclosed.remove(&file);
                }
            }
        }
    }
}
