//! A cluster that was followed edit by edit translates as it does from scratch, given the same ledger.
//! The same holds for the incremental translation, for a proxy's copy of the model, and for Envoy's
//! route tables.

use crate::cluster::Cluster;
use crate::follower::Follower;
use crate::history::{Edit, History};
use crate::interpreter::whole_model;
use crate::suite::{Findings, Suite};
use edgepod::envoy::{Config, Machine, json};
use edgepod::model::Model;
use edgepod::model::difference::Difference;
use edgepod::translate::incremental::Extent;
use serde_json::Value;

const DELETION: &str = "a deletion";
const NEW_OWNER: &str = "a hostname that has changed hands";
const YOUNGER_OWNER: &str = "an owner whose offer is not the oldest";
const ONLY_SOME_PARTS: &str = "an edit that left some parts as they were";

#[test]
fn following_edits_equals_starting_from_scratch() {
    let suite = Suite {
        law,
        histories: 90,
        situations: &[DELETION, NEW_OWNER, YOUNGER_OWNER, ONLY_SOME_PARTS],
    };
    suite.run();
}

fn law(history: &History, findings: &mut Findings) {
    let moments = history.play();
    for moment in &moments {
        let mut restarted = moment.cluster.clone();
        restarted.restart();
        restarted.run_round();
        let followed = &moment.cluster.translation;
        let fresh = &restarted.translation;

        if let Some(write) = followed.writes.iter().chain(&fresh.writes).next() {
            findings.broke("a settled cluster needs no write", format!("{write:?}"));
        }
        let differences = [
            ("the model", whole_model(fresh) != moment.model),
            ("the records", fresh.records != followed.records),
            ("the faults", fresh.faults != followed.faults),
        ];
        for (part, differs) in differences {
            if differs {
                findings.broke("a restart changes nothing", format!("it changes {part}"));
            }
        }
    }

    follow_snapshots(&moments[moments.len() - 1].cluster, findings);
    follow_models(moments.iter().map(|moment| &moment.model), findings);

    for (before, after) in moments.iter().zip(&moments[1..]) {
        if matches!(after.edit, Some(Edit::Delete(_))) {
            findings.saw(DELETION);
        }
        for (hostname, owners) in &after.oracle.owners {
            let old_owner = before.oracle.owner(hostname);
            if old_owner.is_some() && !owners.contains(&old_owner) {
                findings.saw(NEW_OWNER);
            }
            let Some(owner) = after.oracle.owner(hostname) else {
                continue;
            };
            let oldest = after.oracle.offers_of(hostname).next().unwrap();
            if oldest.namespace() != owner {
                findings.saw(YOUNGER_OWNER);
            }
        }
    }
}

fn follow_snapshots(cluster: &Cluster, findings: &mut Findings) {
    let mut follower = Follower::new();
    for snapshot in &cluster.translated {
        match follower.follow(snapshot, &cluster.settings) {
            Ok(extents) if extents.contains(&Extent::SomeParts) => findings.saw(ONLY_SOME_PARTS),
            Ok(_) => {}
            Err(how) => findings.broke("the parts add up to the whole", how),
        }
    }
}

fn follow_models<'a>(models: impl Iterator<Item = &'a Model>, findings: &mut Findings) {
    let machine = Machine::default();
    let mut proxys_model = Model::default();
    let mut followed = Config::default();
    for model in models {
        let sent = serde_json::to_string(&Difference::between(&proxys_model, model)).unwrap();
        let received: Difference = serde_json::from_str(&sent).unwrap();
        proxys_model = received.apply_to(&proxys_model);
        if proxys_model != *model {
            findings.broke("differences lead to the model", sent);
        }

        followed = Config::build(model, &followed, &machine);
        let fresh = Config::build(model, &Config::default(), &machine);
        if route_tables(&followed) != route_tables(&fresh) {
            let how = route_tables(&followed).to_string();
            findings.broke("no virtual host is kept that has changed", how);
        }
    }
}

/// The bytes would not do, since a map's entries are encoded in any order.
fn route_tables(config: &Config) -> Value {
    let mut tables = Config::default();
    tables.routes.clone_from(&config.routes);
    json::render(&tables)["routes"].take()
}
