//! The list of a pod's children and their states, which the EdgePod's status and `doctor` show.

use crate::model::child::{Child, ChildState};
use jiff::Timestamp;
use std::time::Duration;
use tokio::sync::watch;

/// A child that ends this soon after its start, this often in a row, is in a crash loop.
const SHORT_LIFE: Duration = Duration::from_secs(10);
const SHORT_LIVES_IN_A_LOOP: u32 = 3;

pub type Roster = watch::Sender<Vec<Child>>;

/// One child's line in the roster. It outlasts the child's processes, and goes when it is dropped.
pub struct Entry {
    roster: Roster,
    child: Child,
    short_lives: u32,
}

impl Entry {
    pub fn new(roster: &Roster, pod: &str, program: &str, tunnel: Option<&str>) -> Self {
        let child = Child {
            pod: pod.into(),
            program: program.into(),
            tunnel: tunnel.map(String::from),
            since: now(),
            ..Child::default()
        };
        roster.send_modify(|children| children.push(child.clone()));
        Self {
            roster: roster.clone(),
            child,
            short_lives: 0,
        }
    }

    /// Whether no process has got anywhere since the start, or since the last one ended.
    pub fn is_starting(&self) -> bool {
        use ChildState::{CrashLooping, Restarting, Starting};
        matches!(self.child.state, Starting | Restarting | CrashLooping)
    }

    /// `age` is that of the running process. One that has lived long enough ends a crash loop.
    pub fn note_state(&mut self, state: ChildState, age: Duration) {
        if age > SHORT_LIFE {
            self.short_lives = 0;
        }
        self.enter(state);
    }

    pub fn note_ending(&mut self, ending: &str, last_words: Option<String>, life: Duration) {
        self.child.restarts += 1;
        if life > SHORT_LIFE {
            self.short_lives = 0;
        } else {
            self.short_lives += 1;
        }
        self.note_error(match last_words {
            Some(words) => format!("it {ending}, after saying: {words}"),
            None => format!("it {ending}"),
        });
        self.enter(ChildState::Restarting);
    }

    pub fn note_error(&mut self, error: String) {
        self.child.last_error = Some(error);
        self.publish();
    }

    /// During a crash loop the state stays `CrashLooping`, however well each short life goes.
    fn enter(&mut self, mut state: ChildState) {
        if self.short_lives >= SHORT_LIVES_IN_A_LOOP {
            state = ChildState::CrashLooping;
        }
        if state != self.child.state {
            self.child.state = state;
            self.child.since = now();
            self.publish();
        }
    }

    fn publish(&self) {
        self.roster.send_if_modified(|children| {
            match children.iter_mut().find(|listed| self.is_for(listed)) {
                Some(listed) if *listed == self.child => return false,
                Some(listed) => listed.clone_from(&self.child),
                None => children.push(self.child.clone()),
            }
            true
        });
    }

    /// Envoy is the one child with no tunnel.
    fn is_for(&self, listed: &Child) -> bool {
        listed.tunnel == self.child.tunnel
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.roster
            .send_modify(|children| children.retain(|listed| !self.is_for(listed)));
    }
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

#[cfg(test)]
mod tests {
    use super::*;
    use ChildState::{CrashLooping, Restarting, Running};

    #[test]
    fn three_short_lives_are_a_loop_until_a_long_one() {
        let roster = Roster::default();
        let mut entry = Entry::new(&roster, "pod", "Envoy", None);
        let state = || roster.borrow()[0].state;
        let second = Duration::from_secs(1);
        for expected in [Restarting, Restarting, CrashLooping] {
            entry.note_state(Running, second);
            entry.note_ending("exited with code 1", Some("bad".into()), second);
            assert_eq!(state(), expected);
        }
        entry.note_state(Running, second);
        assert_eq!(state(), CrashLooping);
        entry.note_state(Running, SHORT_LIFE + second);
        assert_eq!(state(), Running);

        let error = roster.borrow()[0].last_error.clone().unwrap();
        assert_eq!(error, "it exited with code 1, after saying: bad");
        drop(entry);
        assert!(roster.borrow().is_empty());
    }
}
