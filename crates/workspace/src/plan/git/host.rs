//! The host's refs: reading them, and planning the writes that change them as git would.

use std::collections::{HashMap, HashSet};

use super::{GitChange, RefEdit};
use crate::error::{Error, Result, if_present};
use crate::fs::{Kind, Stamp, Tree, content, path};
use crate::git::Index;
use crate::git::config::Config;
use crate::git::layout::{self, BRANCHES, HEAD, PACKED_REFS, STASH, STASH_LOG, Site};
use crate::git::refs::{self, Refs, Stash, Value};
use crate::parser::Spool;
use crate::plan::step::{Phase, Put, Step};

/// The name on commits and reflog entries that agentrt makes.
pub const IDENTITY: (&str, &str) = ("agentrt", "agentrt@localhost");

/// These name the branch that a worktree is rebasing.
const REBASED: [&[u8]; 2] = [b"rebase-merge/head-name", b"rebase-apply/head-name"];

pub struct HostRefs<'a> {
    tree: &'a Tree,
    site: &'a Site,
    pub hash: gix_hash::Kind,
    pub refs: Refs,
    pub stashes: Vec<Stash>,
    /// The branches that linked worktrees have checked out, or that any worktree is rebasing.
    pub in_use: HashSet<Vec<u8>>,
    packed: Vec<u8>,
    /// Of each file that was read, as it was then.
    stamps: HashMap<Vec<u8>, Stamp>,
    /// For new files. A shared repository's directories say that its files are the group's too.
    pub file_mode: u32,
}

impl<'a> HostRefs<'a> {
    pub fn read(tree: &'a Tree, site: &'a Site) -> Result<Self> {
        let mut host = Self {
            tree,
            site,
            hash: gix_hash::Kind::Sha1,
            refs: Refs::default(),
            stashes: Vec::new(),
            in_use: HashSet::new(),
            packed: Vec::new(),
            stamps: HashMap::new(),
            file_mode: tree
                .stamp(&site.git_dir)?
                .map_or(0o644, |dir| dir.mode & 0o666),
        };
        host.hash = host.config()?.hash();
        // `git pack-refs` writes the packed ref before it removes the loose one. In this order, one of
        // the two is seen.
        let mut loose = Vec::new();
        let mut pending = vec![
            (HEAD.to_vec(), Kind::File),
            (b"refs".to_vec(), Kind::Directory),
        ];
        while let Some((name, kind)) = pending.pop() {
            if kind == Kind::Directory && name.len() <= path::DEEPEST / 2 {
                let inside = tree.names(&site.own(&name))?.into_iter();
                pending.extend(inside.map(|(last, kind)| (path::join(&name, &last), kind)));
            } else if name == HEAD || refs::is_valid_name(&name) {
                let text = host.load(&name, refs::MAX_LOOSE_BYTES)?;
                loose.push((name, Value::parse(&text)));
            }
        }
        host.packed = host.load(PACKED_REFS, refs::MAX_BYTES)?;
        host.refs = Refs::from_packed(&host.packed, host.hash)?;
        host.refs.values.extend(loose);
        host.stashes = refs::stashes(&host.load(STASH_LOG, refs::MAX_BYTES)?);
        host.in_use = host.find_branches_in_use()?;
        Ok(host)
    }

    /// Empty if there is no such file.
    fn load(&mut self, inner: &[u8], limit: u64) -> Result<Vec<u8>> {
        let at = self.site.own(inner);
        let Some(file) = if_present(self.tree.file(&at))? else {
            return Ok(Vec::new());
        };
        let stat = rustix::fs::fstat(&file).map_err(self.tree.failed("examine", &at))?;
        self.stamps.insert(inner.into(), Stamp::from(&stat));
        content::read_whole(&file, limit).map_err(self.tree.failed("read", &at))
    }

    fn find_branches_in_use(&self) -> Result<HashSet<Vec<u8>>> {
        let linked = self.tree.names(&self.site.own(b"worktrees"))?.into_iter();
        // A linked worktree is listed among the others, and the main one is not.
        let graft = self.tree.graft().filter(|_| self.site.top.is_empty());
        let own_name = graft.and_then(|graft| graft.own.root().file_name());
        let linked: Vec<_> = linked
            .filter(|(name, _)| own_name != Some(path::native(name).as_os_str()))
            .map(|(name, _)| path::join(b"worktrees", &name))
            .collect();
        let read = |dir: &[u8], name: &[u8]| {
            let at = self.site.own(&path::join(dir, name));
            Ok::<_, Error>(
                self.tree
                    .read(&at, refs::MAX_LOOSE_BYTES)?
                    .unwrap_or_default(),
            )
        };
        let mut in_use = HashSet::new();
        for dir in &linked {
            if let Value::Symbolic(branch) = Value::parse(&read(dir, HEAD)?) {
                in_use.insert(branch);
            }
        }
        for dir in linked.iter().chain([&Vec::new()]) {
            for name in REBASED {
                in_use.insert(read(dir, name)?.trim_ascii().into());
            }
        }
        if let Some(graft) = graft
            && !self.config()?.is_bare()
        {
            let read = |name: &[u8]| graft.shared.read(name, refs::MAX_LOOSE_BYTES);
            if let Value::Symbolic(branch) = Value::parse(&read(HEAD)?.unwrap_or_default()) {
                in_use.insert(branch);
            }
            for name in REBASED {
                in_use.extend(read(name)?.map(|text| text.trim_ascii().to_vec()));
            }
        }
        Ok(in_use)
    }

    pub fn config(&self) -> Result<Config> {
        let git_dir = self.tree.on_the_host(&self.site.git_dir);
        Config::load(&git_dir, |name| self.tree.file(&self.site.own(name)).ok())
    }

    /// With the stamp that it had before it was read. There is no index if it cannot be read.
    pub fn index(&self) -> Result<(Option<Index>, Option<Stamp>)> {
        let stamp = self.tree.stamp(&self.site.own(layout::INDEX))?;
        let index = match stamp {
            Some(_) => Index::read(|name| self.tree.file(&self.site.own(name)).ok()),
            None => Some(Index::empty(self.hash)),
        };
        Ok((
            index.filter(|it| it.state.object_hash() == self.hash),
            stamp,
        ))
    }

    /// Whether HEAD names `branch`, here or in a linked worktree.
    pub fn is_checked_out(&self, branch: &[u8]) -> bool {
        self.in_use.contains(branch)
            || matches!(self.refs.get(HEAD), Some(Value::Symbolic(current)) if current == branch)
    }

    /// Whether a ref can be called `name`, beside the host's and `planned`. A ref is a file, so `a`
    /// and `a/b` cannot both be.
    pub fn has_room_for(&self, name: &[u8], planned: &[RefEdit]) -> Result<bool> {
        let clashes = |other: &[u8]| {
            other != name
                && (path::below(name, other).is_some() || path::below(other, name).is_some())
        };
        let mut above = path::lineage(path::parent(name));
        Ok(!above.any(|dir| self.refs.values.contains_key(dir))
            && path::beneath(&self.refs.values, name).next().is_none()
            && !planned.iter().any(|edit| clashes(&edit.name))
            && self.tree.names(&self.site.own(name))?.is_empty())
    }

    /// The steps that make `change`, and the locks that git would take for it.
    pub fn write(
        &self,
        change: &GitChange,
        message: &str,
        spool: &Spool,
    ) -> Result<(Vec<Step>, Vec<Vec<u8>>)> {
        let all = change.edits.iter().chain(&change.checkout);
        let edits: Vec<_> = all.filter(|edit| edit.old != edit.new).collect();
        if edits.is_empty() && change.stashes.is_none() {
            return Ok(Default::default());
        }
        let mut locked: Vec<&[u8]> = edits.iter().map(|edit| edit.name.as_slice()).collect();
        let mut steps = Vec::new();
        // A deleted ref leaves `packed-refs` first, or an older value would show from beneath it.
        let has_no_stash = change
            .stashes
            .as_ref()
            .is_some_and(|[_, new]| new.is_empty());
        let mut deleted: HashSet<_> = (edits.iter().filter(|edit| edit.new.is_none()))
            .map(|edit| edit.name.as_slice())
            .collect();
        deleted.extend(has_no_stash.then_some(STASH));
        match refs::packed_without(&self.packed, self.hash, |name| deleted.contains(name))? {
            Some(text) => steps.push(self.step(PACKED_REFS, Some(&text), spool)?),
            None => steps.push(self.guard(PACKED_REFS)),
        }
        if !deleted.is_empty() {
            locked.push(PACKED_REFS);
        }
        for edit in &edits {
            let text = edit.new.clone().map(Vec::from);
            steps.push(self.step(&edit.name, text.as_deref(), spool)?);
            if edit.name.starts_with(BRANCHES) {
                let [old, new] = [&edit.old, &edit.new].map(|it| it.as_ref()?.object());
                steps.extend(self.log(&edit.name, old, new, message, spool)?);
            }
        }
        if let Some([_, stashes]) = &change.stashes {
            let log = (!has_no_stash).then(|| refs::stash_log(stashes, self.hash));
            let tip = stashes.last().map(|stash| Vec::from(stash.commit.clone()));
            steps.push(self.step(STASH_LOG, log.as_deref(), spool)?);
            steps.push(self.step(STASH, tip.as_deref(), spool)?);
            locked.push(STASH);
        }
        if !change.checkout.is_empty() {
            let mut after = self.refs.clone();
            for edit in &edits {
                after.values.remove(&edit.name);
                after
                    .values
                    .extend(edit.new.clone().map(|new| (edit.name.clone(), new)));
            }
            let [old, new] = [&self.refs, &after].map(|refs| refs.head()?.commit);
            steps.extend(
                self.log(HEAD, old, new, message, spool)?
                    .filter(|_| new.is_some()),
            );
            for edit in change.checkout.iter().filter(|edit| edit.old == edit.new) {
                steps.push(self.guard(&edit.name));
            }
            locked.push(HEAD);
        }
        steps.retain(|step| step.old.is_some() || !matches!(step.put, Put::Nothing));
        let locks = locked.into_iter().map(|name| lock_for(self.site, name));
        Ok((steps, locks.collect()))
    }

    fn step(&self, inner: &[u8], text: Option<&[u8]>, spool: &Spool) -> Result<Step> {
        let at = self.site.own(inner);
        // git too takes an empty directory out of a new ref's way.
        let empty_dir = self
            .tree
            .stamp(&at)?
            .filter(|it| it.is_dir() && text.is_some());
        let old = self.stamps.get(inner).copied().or(empty_dir);
        let step = match text {
            Some(text) => Step::made(&at, old, self.file_mode, text, spool)?,
            None => Step::new(&at, old, Put::Nothing),
        };
        Ok(step.in_phase(Phase::Refs))
    }

    fn guard(&self, inner: &[u8]) -> Step {
        let old = self.stamps.get(inner).copied();
        Step::new(&self.site.own(inner), old, Put::AsItIs).in_phase(Phase::Refs)
    }

    /// Adds a line to the reflog of `name`, which keeps the old commit from `git gc`, or with no `new`
    /// deletes the log. `None` if something else lies where the log would.
    fn log(
        &self,
        name: &[u8],
        old: Option<gix_hash::ObjectId>,
        new: Option<gix_hash::ObjectId>,
        message: &str,
        spool: &Spool,
    ) -> Result<Option<Step>> {
        let at = self.site.own(&path::join(b"logs", name));
        let stamp = self.tree.stamp(&at)?;
        let mut has_room = stamp.is_none_or(|stamp| stamp.kind == Kind::File);
        for dir in path::lineage(path::parent(&at)) {
            has_room &= self.tree.stamp(dir)?.is_none_or(|dir| dir.is_dir());
        }
        let step = match new {
            _ if !has_room => return Ok(None),
            None => Step::new(&at, stamp, Put::Nothing),
            Some(new) => {
                let mut log = self.tree.read(&at, refs::MAX_BYTES)?.unwrap_or_default();
                let (old, (name, email)) = (old.unwrap_or(self.hash.null()), IDENTITY);
                let now = gix_object::date::Time::now_utc().seconds;
                log.extend(
                    format!("{old} {new} {name} <{email}> {now} +0000\t{message}\n").bytes(),
                );
                Step::made(&at, stamp, self.file_mode, &log, spool)?
            }
        };
        Ok(Some(step.in_phase(Phase::Refs)))
    }
}

/// git changes a file only while it holds the one beside it with this name.
pub fn lock_for(site: &Site, inner: &[u8]) -> Vec<u8> {
    [&site.own(inner)[..], b".lock"].concat()
}
