//! The user namespace that the seal enters.
//!
//! It owns none of the container's other namespaces, so it only renames ids. That serves a spec's
//! own user namespace, a rootless runtime, whose caller it turns into the sandbox user, and an exec as
//! another user of the image.

use std::collections::BTreeSet;
use std::fmt;

use agentrt_policy::User;
use oci_spec::runtime::{Linux, LinuxIdMapping, LinuxNamespaceType};
use serde::{Deserialize, Serialize};

use crate::error::{Error, refuse};
use crate::facts::Facts;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IdMap {
    pub uids: Mapping,
    pub gids: Mapping,
}

/// Extents of the first id inside, the first id outside, and a count. Displays as `uid_map` does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mapping(pub Vec<(u32, u32, u32)>);

impl IdMap {
    /// `None` unless both are given.
    pub fn of(
        uids: &Option<Vec<LinuxIdMapping>>,
        gids: &Option<Vec<LinuxIdMapping>>,
    ) -> Option<Self> {
        Some(Self {
            uids: Mapping::of(uids)?,
            gids: Mapping::of(gids)?,
        })
    }

    /// Whether they have the same extents, in whatever order.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let extents =
            |map: &Self| [&map.uids, &map.gids].map(|it| BTreeSet::from_iter(it.0.clone()));
        extents(self) == extents(other)
    }

    pub(super) fn for_container(
        linux: &Linux,
        user: User,
        facts: &Facts<'_>,
    ) -> Result<Option<Self>, Error> {
        let mut namespaces = linux.namespaces().iter().flatten();
        let asked = namespaces.any(|namespace| namespace.typ() == LinuxNamespaceType::User);
        let given = Self::of(linux.uid_mappings(), linux.gid_mappings());
        if given.is_some() && !asked {
            return Err(Error::Bundle(
                "it has id mappings, and lists no user namespace".into(),
            ));
        }
        match (given.or_else(|| facts.joined_ids.clone()), &facts.rootless) {
            (given, Some(available)) => {
                // `runc spec --rootless` maps ids of the caller's old namespace, which we have left.
                let usable = |map: &Self| {
                    map.uids
                        .0
                        .iter()
                        .all(|it| available.uids.outside(it.1).is_some())
                };
                let Self { uids, gids } = given.filter(usable).unwrap_or_else(|| available.clone());
                Ok(Some(Self {
                    uids: uids.with_caller_as(user.uid),
                    gids: gids.with_caller_as(user.gid),
                }))
            }
            (None, None) if asked => refuse(
                "a user namespace without id mappings",
                "agentrt cannot tell which ids to map",
                "give linux.uidMappings and linux.gidMappings",
            ),
            (given, None) => Ok(given),
        }
    }

    /// `base`, or else a map that changes nothing, in which two users have changed places.
    pub(super) fn with_swapped(base: Option<&Self>, one: User, other: User) -> Self {
        let identity = || Mapping(vec![(0, 0, u32::MAX)]);
        let Self { uids, gids } = base.cloned().unwrap_or_else(|| Self {
            uids: identity(),
            gids: identity(),
        });
        Self {
            uids: uids.with_swapped(one.uid, other.uid),
            gids: gids.with_swapped(one.gid, other.gid),
        }
    }
}

impl Mapping {
    /// Reads the text of a `uid_map`.
    pub fn parse(text: &str) -> Self {
        let numbers: Vec<u32> = text.split_whitespace().flat_map(str::parse).collect();
        let extents = numbers.chunks_exact(3).map(|it| (it[0], it[1], it[2]));
        Self(extents.collect())
    }

    fn with_swapped(mut self, one: u32, other: u32) -> Self {
        if one != other
            && let Some((ones, others)) = self.outside(one).zip(self.outside(other))
        {
            self.remove(one);
            self.remove(other);
            self.0.extend([(one, others, 1), (other, ones, 1)]);
        }
        self
    }

    fn of(extents: &Option<Vec<LinuxIdMapping>>) -> Option<Self> {
        let extents = extents
            .iter()
            .flatten()
            .map(|it| (it.container_id(), it.host_id(), it.size()));
        Some(Self(extents.collect())).filter(|mapping| !mapping.0.is_empty())
    }

    pub fn outside(&self, id: u32) -> Option<u32> {
        self.0.iter().find_map(|&(inside, outside, count)| {
            outside.checked_add(id.checked_sub(inside).filter(|offset| *offset < count)?)
        })
    }

    /// Makes `id` stand for the caller, who is 0 outside, and gives the id that did the place of
    /// `id`. A mapping that leaves the caller out does so on purpose, and stays.
    fn with_caller_as(mut self, id: u32) -> Self {
        let caller = self
            .0
            .iter()
            .find(|extent| extent.1 == 0)
            .map(|extent| extent.0);
        if let Some(caller) = caller.filter(|caller| *caller != id) {
            let displaced = self.outside(id).map(|outside| (caller, outside, 1));
            self.remove(id);
            self.remove(caller);
            self.0.extend([(id, 0, 1)].into_iter().chain(displaced));
        }
        self
    }

    fn remove(&mut self, id: u32) {
        let split = |&(inside, outside, count): &(u32, u32, u32)| match id.checked_sub(inside) {
            Some(before) if before < count => {
                let after = (
                    id + 1,
                    outside.saturating_add(before + 1),
                    count - before - 1,
                );
                vec![(inside, outside, before), after]
            }
            _ => vec![(inside, outside, count)],
        };
        self.0 = self
            .0
            .iter()
            .flat_map(split)
            .filter(|extent| extent.2 > 0)
            .collect();
    }
}

impl fmt::Display for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|(inside, outside, count)| writeln!(f, "{inside} {outside} {count}"))
    }
}
