//! Which changes go and which wait. Each has a fate of its own, and ties to others that it needs.

use std::collections::HashMap;

use super::Planner;
use crate::changes::hold::Hold;
use crate::error::Result;
use crate::fs::path;

const NOT_EMPTY: &str = "the host has other files in it";
const HOLDS_IGNORED: &str = "it replaces a directory that holds ignored files; name it to take it";

/// A change, or a repository's checkout: its HEAD, its branch and its index.
pub struct Item<'a> {
    pub wanted: Wanted,
    pub fate: Fate<'a>,
}

/// Whether the operator asked for an item.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wanted {
    Yes,
    No,
    Ignored,
    /// It arrives in a commit on a branch, and not as a file.
    Committed,
}

/// What becomes of an item that is wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate<'a> {
    Goes,
    Held(Hold<'a>),
    Conflict(&'static str),
    /// For another item's sake. There is no reason to give where that one's speaks for both.
    Waits(Option<&'static str>),
}

impl Item<'_> {
    pub fn goes(&self) -> bool {
        self.wanted == Wanted::Yes && self.fate == Fate::Goes
    }

    /// Whether the host gets it, as a file or in a commit.
    pub fn arrives(&self) -> bool {
        self.goes() || self.wanted == Wanted::Committed
    }
}

/// Why one item needs another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tie {
    /// A new entry needs its new directory.
    Parent,
    /// A directory that goes away needs all that it held to go.
    Contents,
    /// The halves of a move. This never drags in what git ignores.
    Move(&'static str),
    Together(&'static str),
    /// A file of a working tree would lie on the wrong branch if the checkout waited.
    Checkout,
    /// Two names of one file are asked for together, but either may go alone.
    SameFile,
}

pub enum Link {
    OneWay,
    Mutual,
}

impl Tie {
    /// Whether wanting one item means wanting the other, which is wanted so far only `like_this`.
    fn drags_in(self, like_this: Wanted) -> bool {
        match (self, like_this) {
            (_, Wanted::Yes) | (Self::Checkout, _) => false,
            (Self::Parent, _) | (_, Wanted::No) => true,
            (Self::Together(_), Wanted::Ignored) => true,
            (_, Wanted::Ignored | Wanted::Committed) => false,
        }
    }
}

impl Planner<'_> {
    /// `item` goes only if `needed` does.
    pub(super) fn tie(&mut self, item: usize, needed: usize, tie: Tie, link: Link) {
        self.ties.push((item, needed, tie));
        if let Link::Mutual = link {
            self.ties.push((needed, item, tie));
        }
    }

    /// Ties entries to their directories, and the names of one file to each other.
    pub(super) fn tie_tree(&mut self) -> Result<()> {
        let changes = self.changes;
        let mut first_names = HashMap::new();
        for (index, change) in changes.list.iter().enumerate() {
            if let Some(parent) = changes.position(path::parent(&change.path)) {
                let dir = &changes.list[parent];
                if change.new.is_some() && !dir.host_has_dir() && dir.is_plain() {
                    self.tie(index, parent, Tie::Parent, Link::OneWay);
                } else if dir.new.as_ref().is_none_or(|new| !new.stamp.is_dir()) {
                    self.tie(parent, index, Tie::Contents, Link::OneWay);
                }
            }
            if let Some(file) = change.link_group() {
                let first = *first_names.entry(file).or_insert(index);
                self.tie(index, first, Tie::SameFile, Link::Mutual);
            }
            let goes_away = change.host_has_dir()
                && (change.new.as_ref()).is_none_or(|new| !new.stamp.is_dir());
            if goes_away && change.is_plain() && self.items[index].fate == Fate::Goes {
                let is_known = |(name, _): &(Vec<u8>, _)| {
                    changes.position(&path::join(&change.path, name)).is_some()
                };
                if !changes
                    .view
                    .host()?
                    .names(&change.path)?
                    .iter()
                    .all(is_known)
                {
                    self.items[index].fate = Fate::Conflict(NOT_EMPTY);
                }
            }
        }
        Ok(())
    }

    /// Makes each wanted item's needs wanted too, and then makes each item wait whose needs do.
    pub(super) fn follow_ties(&mut self) {
        let mut needs = vec![Vec::new(); self.items.len()];
        let mut needed_by = needs.clone();
        for &(item, needed, tie) in &self.ties {
            needs[item].push((needed, tie));
            needed_by[needed].push((item, tie));
        }
        let all = 0..self.items.len();

        let mut pending = Vec::from_iter(
            all.clone()
                .filter(|&it| self.items[it].wanted == Wanted::Yes),
        );
        while let Some(item) = pending.pop() {
            for &(needed, tie) in &needs[item] {
                if tie.drags_in(self.items[needed].wanted) {
                    self.items[needed].wanted = Wanted::Yes;
                    pending.push(needed);
                }
            }
        }

        let mut pending = Vec::from_iter(all.filter(|&it| !self.items[it].goes()));
        while let Some(stays) = pending.pop() {
            for &(item, tie) in &needed_by[stays] {
                if self.items[item].goes() && self.hold_up(item, stays, tie) {
                    pending.push(item);
                }
            }
        }
    }

    /// Returns whether `item` has to wait for `stays`.
    fn hold_up(&mut self, item: usize, stays: usize, tie: Tie) -> bool {
        let cause = self.items[stays].wanted;
        let is_removal = (self.changes.list.get(item)).is_some_and(|change| change.new.is_none());
        self.items[item].fate = match (tie, cause) {
            (Tie::SameFile, _) | (Tie::Move(_), Wanted::Committed) => return false,
            (Tie::Contents, Wanted::Ignored) if is_removal => {
                self.items[item].wanted = Wanted::Ignored;
                return true;
            }
            (Tie::Contents, Wanted::Ignored) => Fate::Waits(Some(HOLDS_IGNORED)),
            (Tie::Move(reason) | Tie::Together(reason), _) => Fate::Waits(Some(reason)),
            (Tie::Parent | Tie::Contents | Tie::Checkout, _) => Fate::Waits(None),
        };
        true
    }
}
