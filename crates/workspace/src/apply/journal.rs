//! The record of one `apply`, in the layer's `undo/NUMBER`:
//!
//! - the plan, in a file whose name is its [`State`]: a byte for the version, then postcard's encoding;
//! - `kept/STEP`: what each step replaced or deleted on the host;
//! - `upper`: the entries that left the upper layer;
//! - `baseline`: the baseline from before.
//!
//! It is on the disk before the host is touched, so whatever happens then can be taken back.

use std::cell::Cell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::error::{Error, Result, if_present};
use crate::fs::remove_tree;
use crate::fs::{Tree, path, write_durably};
use crate::layer::{self, Layer, baseline, release};
use crate::plan::Plan;

/// For at least this long after an `apply`, what it replaced is kept.
pub const UNDO_PERIOD: Duration = Duration::from_secs(7 * 86_400);

const VERSION: u8 = 1;
const UNDO: &str = "undo";
pub const KEPT: &str = "kept";

/// How far an `apply` or an `undo` has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// New files are being written under other names, and old ones kept.
    Staging,
    /// They are being renamed into place.
    Writing,
    /// The host has it all, and the layer is giving it up.
    Releasing,
    Applied,
    Undoing,
}

impl State {
    const ALL: [Self; 5] = [
        Self::Staging,
        Self::Writing,
        Self::Releasing,
        Self::Applied,
        Self::Undoing,
    ];

    fn file_name(self) -> &'static str {
        match self {
            Self::Staging => "staging",
            Self::Writing => "writing",
            Self::Releasing => "releasing",
            Self::Applied => "applied",
            Self::Undoing => "undoing",
        }
    }
}

pub struct Journal {
    dir: PathBuf,
    number: u64,
    state: Cell<State>,
}

impl Journal {
    /// The oldest first. A directory with no plan is the rest of one whose making or removal was cut short.
    fn all(layer: &Layer) -> Result<Vec<Self>> {
        let top = layer.dir().join(UNDO);
        let entries = if_present(fs::read_dir(&top).map_err(Error::at("list", &top)))?;
        let open = |entry: fs::DirEntry| {
            let dir = entry.path();
            let number = entry.file_name().to_str()?.parse().ok()?;
            let mut states = State::ALL.into_iter();
            let state = states.find(|state| dir.join(state.file_name()).exists())?;
            Some(Self {
                dir,
                number,
                state: state.into(),
            })
        };
        let mut all: Vec<_> = entries
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(open)
            .collect();
        all.sort_by_key(|journal| journal.number);
        Ok(all)
    }

    pub fn latest(layer: &Layer) -> Result<Option<Self>> {
        Ok(Self::all(layer)?.pop())
    }

    pub fn begin(layer: &Layer, plan: &Plan) -> Result<Self> {
        let earlier = Self::all(layer)?;
        let number = earlier.last().map_or(1, |latest| latest.number + 1);
        for journal in earlier.into_iter().filter(Self::has_expired) {
            journal.remove()?;
        }
        let dir = layer.dir().join(UNDO).join(number.to_string());
        remove_tree(&dir)?;
        let write = || {
            layer::private_dir(&dir.join(KEPT))?;
            layer::private_dir(&dir.join(layer::UPPER))?;
            // The baseline is replaced and never edited, so a second name keeps this version.
            fs::hard_link(layer.dir().join(baseline::FILE), dir.join(baseline::FILE))
                .map_err(Error::at("keep the baseline in", &dir))?;
            let encoded = postcard::to_extend(plan, vec![VERSION]).map_err(std::io::Error::other);
            let encoded = encoded.map_err(Error::at("encode the plan for", &dir))?;
            write_durably(&dir, State::Staging.file_name(), &encoded)?;
            dir.ancestors().skip(1).take(2).try_for_each(flush_dir)
        };
        write().or_else(|error| remove_tree(&dir).and(Err(error)))?;
        let state = State::Staging.into();
        Ok(Self { dir, number, state })
    }

    pub fn plan(&self) -> Result<Plan> {
        let file = self.dir.join(self.state().file_name());
        let bytes = fs::read(&file).map_err(Error::at("read", &file))?;
        match bytes.split_first() {
            Some((&VERSION, plan)) => postcard::from_bytes(plan).map_err(|_| Error::Damaged(file)),
            Some((&version, _)) if version > VERSION => Err(Error::Version {
                path: file,
                version: version.into(),
            }),
            _ => Err(Error::Damaged(file)),
        }
    }

    pub fn enter(&self, state: State) -> Result<()> {
        let [old, new] = [self.state(), state].map(|state| self.dir.join(state.file_name()));
        fs::rename(old, &new).map_err(Error::at("write", &new))?;
        self.state.set(state);
        flush_dir(&self.dir)
    }

    pub fn state(&self) -> State {
        self.state.get()
    }

    pub fn is_finished(&self) -> bool {
        self.state() == State::Applied
    }

    /// When the `apply` began.
    pub fn time(&self) -> Option<SystemTime> {
        let plan = self.dir.join(self.state().file_name());
        plan.metadata().ok()?.modified().ok()
    }

    pub fn has_expired(&self) -> bool {
        let age = self.time().and_then(|time| time.elapsed().ok());
        self.is_finished() && age.is_some_and(|age| age > UNDO_PERIOD)
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The path in the layer's store of the journal's own `name`.
    pub fn in_store(&self, name: &[u8]) -> Vec<u8> {
        path::join(format!("{UNDO}/{}", self.number).as_bytes(), name)
    }

    /// The path in the layer's store of what the step with this number replaced.
    pub fn kept(&self, step: usize) -> Vec<u8> {
        self.in_store(format!("{KEPT}/{step}").as_bytes())
    }

    pub fn remove(self) -> Result<()> {
        let plan = self.dir.join(self.state().file_name());
        fs::remove_file(&plan).map_err(Error::at("remove", &plan))?;
        remove_tree(&self.dir)
    }

    /// Finishes an `apply` that was cut short after the host had it all.
    pub fn finish_releasing(layer: &Layer) -> Result<()> {
        match Self::latest(layer)? {
            Some(journal) if journal.state() == State::Releasing => {
                let plan = journal.plan()?;
                journal.release(layer, &plan)
            }
            _ => Ok(()),
        }
    }

    /// Moves what the host now has from the upper layer to the journal's. That is quicker than deleting
    /// it, and lets `undo` hold it again.
    pub fn release(&self, layer: &Layer, plan: &Plan) -> Result<()> {
        let release = &plan.release;
        layer.set_held_refs(&release.held_refs)?;
        if !release.roots.is_empty() {
            let upper = Tree::open(&layer.dir().join(layer::UPPER))?;
            let own = Tree::open(&self.dir.join(layer::UPPER))?;
            for at in &release.roots {
                release::move_entry(&upper, &own, at)?;
            }
            upper.flush(parents(&release.roots).into_iter())?;
        }
        if !release.forgotten.is_empty() {
            let mut baseline = layer.baseline()?;
            for at in &release.forgotten {
                baseline.records.remove(at);
            }
            baseline.save(layer)?;
        }
        layer.set_only_ignored(release.leaves_only_ignored && !layer.is_untouched()?)?;
        self.enter(State::Applied)
    }
}

/// The directories that hold `paths`, each once.
pub fn parents<'a>(
    paths: impl IntoIterator<Item = &'a Vec<u8>>,
) -> std::collections::BTreeSet<&'a [u8]> {
    paths.into_iter().map(|at| path::parent(at)).collect()
}

fn flush_dir(dir: &Path) -> Result<()> {
    let flushed = File::open(dir).and_then(|dir| dir.sync_all());
    flushed.map_err(Error::at("flush", dir))
}
