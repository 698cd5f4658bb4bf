//! Lets one reconciler tell the others to leave something alone, such as an object or a tunnel id.
//!
//! The others go by the cache, which lags behind what that reconciler knows. Without a reservation,
//! they could remove the token of a new tunnel, or make an object that it is about to make again.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

/// The thing stays reserved for as long as its holder keeps this.
pub type Reservation<T> = Rc<T>;

pub struct Reservations<T>(RefCell<Vec<Weak<T>>>);

impl<T> Reservations<T> {
    pub fn new() -> Self {
        Self(RefCell::default())
    }

    pub fn reserve(&self, thing: T) -> Reservation<T> {
        let reservation = Rc::new(thing);
        let mut all = self.0.borrow_mut();
        all.retain(|earlier| earlier.strong_count() > 0);
        all.push(Rc::downgrade(&reservation));
        reservation
    }

    pub fn cover<Name: ?Sized>(&self, thing: &Name) -> bool
    where
        T: PartialEq<Name>,
    {
        let all = self.0.borrow();
        let mut in_force = all.iter().filter_map(Weak::upgrade);
        in_force.any(|reserved| *reserved == *thing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reservation_covers_its_thing_until_it_is_dropped() {
        let reservations = Reservations::new();
        let reservation = reservations.reserve(String::from("web"));
        assert!(reservations.cover("web"));
        assert!(!reservations.cover("mail"));

        drop(reservation);
        assert!(!reservations.cover("web"));
    }
}
