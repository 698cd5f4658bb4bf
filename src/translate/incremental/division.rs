//! A cluster that is divided into parts, with what the stages have made of each.

use super::changes::Changes;
use super::extent::Extent;
use super::member;
use super::share::{self, Share};
use super::ties::{self, Group, Tie, Web};
use crate::model::Source;
use crate::model::hostname::Host;
use crate::translate::draft::Draft;
use crate::translate::inputs::Inputs;
use crate::translate::read::backends::Endpoints;
use crate::translate::read::gateway::AttachedRoutes;
use crate::translate::read::references::MAX_PER_NAMESPACE;
use crate::translate::{Indexes, Snapshot, endpoints, run_stages};
use itertools::Itertools;
use std::collections::BTreeSet;

/// Each part repeats the work for the common objects. So the more of them there are, the larger the
/// parts are made: for every eight common objects, a part takes another `least_size` members.
const COMMON_OBJECTS_PER_STEP: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Undivided {
    #[error("it fits in one part")]
    TooSmall,
    #[error("most of its objects can affect each other")]
    MostlyCommon,
    #[error("an object has changed that is common to all parts")]
    CommonHasChanged,
    #[error("the part with {0} affects an object that is common to all parts")]
    Entangled(String),
    #[error("it may be past a limit, which only the whole can tell")]
    NearLimit,
}

pub struct Division {
    web: Web,
    common_members: BTreeSet<Source>,
    common: Draft,
    /// The routes of all parts, as the statuses in `common` count them.
    attached_routes: AttachedRoutes,
    parts: Vec<Part>,
    /// A part that has this many members takes no further group.
    part_size: usize,
}

#[derive(Default)]
struct Part {
    members: BTreeSet<Source>,
    /// `None` while the part must be translated again.
    share: Option<Share>,
}

/// The members that are translated with every part, and the size that this gives the parts.
struct Common {
    members: BTreeSet<Source>,
    draft: Draft,
    part_size: usize,
}

impl Common {
    /// Only the stages can tell the hostnames of listeners, Services and the like. The members that
    /// share one are common too, and may bring further hostnames.
    fn find(
        web: &Web,
        inputs: Inputs,
        indexes: &Indexes,
        least_size: usize,
    ) -> Result<Self, Undivided> {
        let mut members = web.group(inputs, vec![Tie::Everything]).members;
        loop {
            let objects = members.len() + count_others(inputs.snapshot, indexes);
            let part_size = least_size * (1 + objects / COMMON_OBJECTS_PER_STEP);
            if member::count(inputs.snapshot) - members.len() <= part_size {
                return Err(Undivided::MostlyCommon);
            }
            let draft = draft_of(&members, inputs, indexes, &AttachedRoutes::new());
            let hosts = draft.hostnames.iter().cloned().map(Tie::Host);
            let tied = web.group(inputs, hosts.collect()).members;
            if tied.is_subset(&members) {
                return Ok(Self {
                    members,
                    draft,
                    part_size,
                });
            }
            members.extend(tied);
        }
    }
}

impl Division {
    pub fn new(inputs: Inputs, indexes: &Indexes, least_size: usize) -> Result<Self, Undivided> {
        let snapshot = inputs.snapshot;
        if member::count(snapshot) <= least_size {
            return Err(Undivided::TooSmall);
        }
        let members = member::all(snapshot);
        let mut web = Web::default();
        for member in &members {
            web.add(inputs, member);
        }

        let Common {
            members: common_members,
            draft,
            part_size,
        } = Common::find(&web, inputs, indexes, least_size)?;
        let mut apart = members;
        apart.retain(|member| !common_members.contains(member));

        let mut division = Self {
            web,
            common_members,
            common: draft,
            attached_routes: AttachedRoutes::new(),
            parts: Vec::new(),
            part_size,
        };
        division.regroup(inputs, &apart)?;
        division.translate_parts(inputs, indexes)?;
        Ok(division)
    }

    /// After an error, the division is of no further use.
    pub fn update(
        &mut self,
        before: &Snapshot,
        inputs: Inputs,
        indexes: &Indexes,
        changes: &Changes,
    ) -> Result<Extent, Undivided> {
        self.update_backends(inputs, indexes, changes)?;
        if changes.are_only_to_slices && self.parts.iter().all(|part| part.share.is_some()) {
            return Ok(Extent::Nothing);
        }

        let earlier = Inputs {
            snapshot: before,
            ..inputs
        };
        for member in &changes.members {
            self.web.remove(earlier, member);
            self.web.add(inputs, member);
        }
        let mut touched = changes.members.clone();
        for host in &changes.owners {
            if self.common.hostnames.contains(host) {
                return Err(Undivided::CommonHasChanged);
            }
            let tie = Tie::Host(host.clone());
            touched.extend(self.web.members_with(inputs.snapshot, &tie));
        }
        self.regroup(inputs, &touched)?;
        self.translate_common(inputs, indexes)?;
        self.translate_parts(inputs, indexes)?;
        Ok(Extent::SomeParts)
    }

    pub fn sum(&self) -> Draft {
        share::sum(&self.common, &self.shares())
    }

    fn shares(&self) -> Vec<&Share> {
        self.parts.iter().flat_map(|part| &part.share).collect()
    }

    fn update_backends(
        &mut self,
        inputs: Inputs,
        indexes: &Indexes,
        changes: &Changes,
    ) -> Result<(), Undivided> {
        let try_to_update = |known: &mut Endpoints| {
            !known.follows_any(&changes.services)
                && endpoints::update(known, &changes.slices, inputs, &indexes.directory)
        };
        if !try_to_update(&mut self.common.endpoints) {
            return Err(Undivided::CommonHasChanged);
        }
        for part in &mut self.parts {
            part.share
                .take_if(|share| !try_to_update(&mut share.endpoints));
        }
        Ok(())
    }

    /// Puts the group of each of these members into one part. Every part that gains or loses a member
    /// is left to be translated again.
    fn regroup(&mut self, inputs: Inputs, touched: &[Source]) -> Result<(), Undivided> {
        let mut groups = Vec::new();
        let mut moving = BTreeSet::new();
        for member in touched {
            if moving.contains(member) {
                continue;
            }
            let group = self.web.group(inputs, vec![Tie::Object(member.clone())]);
            if self.common_members.contains(member) || self.reaches_common(&group) {
                return Err(Undivided::CommonHasChanged);
            }
            // A member that has gone is not in its group, and must still leave its part.
            moving.insert(member.clone());
            moving.extend(group.members.iter().cloned());
            groups.push(group.members);
        }

        for part in &mut self.parts {
            if !part.members.is_disjoint(&moving) {
                part.members.retain(|member| !moving.contains(member));
                part.share = None;
            }
        }
        for group in groups.into_iter().filter(|group| !group.is_empty()) {
            let part = self.part_with_room();
            part.members.extend(group);
            part.share = None;
        }
        self.parts.retain(|part| !part.members.is_empty());
        Ok(())
    }

    fn reaches_common(&self, group: &Group) -> bool {
        let is_common = |tie: &Tie| match tie {
            Tie::Everything => true,
            Tie::Host(host) => self.common.hostnames.contains(host),
            Tie::Object(member) => self.common_members.contains(member),
            Tie::IngressesOf(_) => false,
        };
        group.ties.iter().any(is_common)
    }

    /// Prefers a part that must be translated anyway.
    fn part_with_room(&mut self) -> &mut Part {
        let has_room = |part: &Part| part.members.len() < self.part_size;
        let is_due = |part: &Part| has_room(part) && part.share.is_none();
        let due = self.parts.iter().rposition(is_due);
        match due.or_else(|| self.parts.iter().rposition(has_room)) {
            Some(index) => &mut self.parts[index],
            None => self.parts.push_mut(Part::default()),
        }
    }

    fn translate_common(&mut self, inputs: Inputs, indexes: &Indexes) -> Result<(), Undivided> {
        let common = draft_of(&self.common_members, inputs, indexes, &self.attached_routes);
        // The members were sorted into common ones and parts by these hostnames.
        if common.hostnames != self.common.hostnames {
            return Err(Undivided::CommonHasChanged);
        }
        self.common = common;
        Ok(())
    }

    fn translate_parts(&mut self, inputs: Inputs, indexes: &Indexes) -> Result<(), Undivided> {
        for part in self.parts.iter_mut().filter(|part| part.share.is_none()) {
            let members = self.common_members.iter().chain(&part.members);
            let draft = draft_of(members, inputs, indexes, &self.attached_routes);
            let hosts = part.hostnames(inputs);
            let Some(share) = Share::take(draft, &self.common, &part.members, &hosts) else {
                return Err(Undivided::Entangled(hosts.iter().join(", ")));
            };
            part.share = Some(share);
        }

        let totals = share::totals(&self.common, &self.shares());
        if !totals.volumes.surely_fit() || totals.references >= MAX_PER_NAMESPACE {
            return Err(Undivided::NearLimit);
        }
        if totals.attached_routes != self.attached_routes {
            self.attached_routes = totals.attached_routes;
            self.translate_common(inputs, indexes)?;
        }
        Ok(())
    }
}

impl Part {
    fn hostnames(&self, inputs: Inputs) -> BTreeSet<Host> {
        let members = self.members.iter();
        let hosts = members.flat_map(|member| ties::hostnames(inputs, member));
        hosts.collect()
    }
}

/// Counts the objects, other than members, that the stages read again for every part.
fn count_others(snapshot: &Snapshot, indexes: &Indexes) -> usize {
    let counts = [
        indexes.directory.asking_services.len(),
        snapshot.tunnel_bindings.len(),
        snapshot.tunnels.len(),
        snapshot.cloudflareds.len(),
        snapshot.load_balancers.len(),
        snapshot.gateways.len(),
        snapshot.listener_sets.len(),
        snapshot.tls_routes.len(),
        snapshot.tcp_routes.len(),
        snapshot.udp_routes.len(),
        snapshot.backend_tls_policies.len(),
    ];
    counts.iter().sum()
}

/// Runs the stages as if the cluster had no members but these.
fn draft_of<'a>(
    members: impl IntoIterator<Item = &'a Source>,
    inputs: Inputs,
    indexes: &Indexes,
    attached_routes: &AttachedRoutes,
) -> Draft {
    let narrowed = Inputs {
        snapshot: &member::only(inputs.snapshot, members),
        ..inputs
    };
    run_stages(narrowed, indexes, Some(attached_routes))
}
