//! Objects that one reconciler means to make again as they were, and that no other may make first.

use crate::model::Source;
use std::cell::RefCell;
use std::rc::{Rc, Weak};

/// It holds until it is dropped.
pub(super) type Reservation = Rc<Source>;

#[derive(Default)]
pub(super) struct Reservations(RefCell<Vec<Weak<Source>>>);

impl Reservations {
    pub fn reserve(&self, object: Source) -> Reservation {
        let reservation = Rc::new(object);
        let mut all = self.0.borrow_mut();
        all.retain(|earlier| earlier.strong_count() > 0);
        all.push(Rc::downgrade(&reservation));
        reservation
    }

    pub fn cover(&self, object: &Source) -> bool {
        let all = self.0.borrow();
        let mut in_force = all.iter().filter_map(Weak::upgrade);
        in_force.any(|reserved| *reserved == *object)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Key, Kind};

    #[test]
    fn a_reservation_covers_its_object_until_it_is_dropped() {
        let tunnel = |name| Key::new("shop", name).of(Kind::CloudflareTunnel);
        let reservations = Reservations::default();
        let reservation = reservations.reserve(tunnel("web"));
        assert!(reservations.cover(&tunnel("web")));
        assert!(!reservations.cover(&tunnel("mail")));

        drop(reservation);
        assert!(!reservations.cover(&tunnel("web")));
    }
}
