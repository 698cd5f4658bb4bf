//! Why an Ingress or a route that has no fault is not served. It is another controller's, or no one's.

use crate::model::fault::{DiagnosisFault, NotOurs};
use crate::model::{Fault, Kind, Source};
use crate::translate::Snapshot;
use crate::translate::read::ingress::class::{class_name, class_of, is_ours};
use itertools::Itertools;

pub fn why(snapshot: &Snapshot, object: &Source) -> NotOurs {
    let ingress = snapshot.ingresses.get(&object.key);
    let Some(ingress) = ingress.filter(|_| object.kind == Kind::Ingress) else {
        return NotOurs::OtherParents;
    };
    let classes = snapshot.ingress_classes.iter();
    let our_classes = classes.filter(|(_, class)| is_ours(class));
    let ours = our_classes.map(|(key, _)| &key.name).join(" or ");
    if ours.is_empty() {
        return NotOurs::NoClassOfOurs;
    }
    match class_name(snapshot, ingress) {
        None => NotOurs::NoClass { ours },
        Some(class) => {
            let class = class.into();
            NotOurs::OtherClass { class, ours }
        }
    }
}

/// The Ingresses whose `ingressClassName` names no IngressClass, as a misspelt one does.
pub fn with_unknown_class(snapshot: &Snapshot) -> Vec<(Source, Fault)> {
    let mut found = Vec::new();
    for (key, ingress) in snapshot.ingresses.iter() {
        let spec = ingress.spec.as_ref();
        let names_a_class = spec.is_some_and(|spec| spec.ingress_class_name.is_some());
        if names_a_class && class_of(snapshot, ingress).is_none() {
            let object = key.of(Kind::Ingress);
            let why = why(snapshot, &object);
            found.push((object, DiagnosisFault::UnknownClass { why }.into()));
        }
    }
    found
}
