//! What can go wrong, in words that name the cause and the cure.

use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The way round a repository that cannot be read.
const WITHOUT_GIT: &str = "Nothing was changed. `agentrt export --format tar` still gives every \
    file, and `agentrt discard ID .git` drops what the workload did to git's own";

/// Why a directory could not be surveyed, or changes could not be read or applied.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {}", shown(path), explain(cause))]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error(
        "{} has format version {version}, which this agentrt cannot read: upgrade agentrt",
        shown(path)
    )]
    Version { path: PathBuf, version: u32 },
    #[error(
        "{} is damaged; the workload's files are still in the workspace's directory `upper`",
        shown(.0)
    )]
    Damaged(PathBuf),
    #[error(
        "the changes in {} were stored by root on the host, and only root there can read them",
        shown(.0)
    )]
    NeedsRoot(PathBuf),
    #[error(
        "the host directory is gone, or a symlink has taken its place: if it has moved, say where \
         with `--to DIR`; the changes are kept in {}",
        shown(.0)
    )]
    SourceGone(PathBuf),
    #[error("nothing changed at {} (a relative path starts at the workspace's top)", shown(.0))]
    Unchanged(PathBuf),
    #[error(
        "the workload moved {} there, so apply would delete the only copy: discard that path too",
        shown(.0)
    )]
    HalfAMove(PathBuf),
    #[error(
        "cannot discard {} alone, as the workload replaced {} as a whole: discard that",
        shown(path),
        shown(whole)
    )]
    PartOfAWhole { path: PathBuf, whole: PathBuf },
    #[error("{} is too large for a patch: export a tar archive instead", shown(.0))]
    TooLarge(PathBuf),
    #[error("the git repository is past a limit: it has {0}. {WITHOUT_GIT}")]
    Limit(&'static str),
    #[error("git's object {0} is missing or damaged. {WITHOUT_GIT}")]
    MissingObject(gix_hash::ObjectId),
    #[error("cannot read {} as git would: {problem}", shown(path))]
    GitFile { path: PathBuf, problem: String },
    #[error("cannot make the branch: {0}")]
    Branch(String),
    #[error(
        "{} exists, so git seems to be at work. Try again when it is done, or remove that file if \
         no git is running. Your files and branches are as they were",
        shown(.0)
    )]
    GitIsBusy(PathBuf),
    #[error(
        "{} changed while this command ran, so your files and branches are left as they were: run \
         it again",
        shown(.0)
    )]
    ChangedMeanwhile(PathBuf),
    #[error("the process that reads the workspace {0}. {WITHOUT_GIT}")]
    ParserDied(String),
    /// The text of an error in the process that [`crate::Parser::Confined`] starts.
    #[error("{0}")]
    Reported(String),
    #[error("cannot write the output: {}", explain(.0))]
    Output(io::Error),
}

impl Error {
    /// For `map_err`.
    pub fn at<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| Self::Io {
            action,
            path: path.into(),
            cause: cause.into(),
        }
    }

    /// Whether a file has gone, or something else has its place, as a running workload may see to.
    pub(crate) fn is_missing(&self) -> bool {
        let Self::Io { cause, .. } = self else {
            return false;
        };
        cause.kind() == io::ErrorKind::NotFound
            || matches!(
                Errno::from_io_error(cause),
                Some(Errno::NOTDIR | Errno::LOOP | Errno::NXIO)
            )
    }

    /// Whether the reader of the output went away, which is no fault.
    pub fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Output(cause) if cause.kind() == io::ErrorKind::BrokenPipe)
    }
}

/// `None` in place of the error that a file has gone.
pub fn if_present<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_missing() => Ok(None),
        other => other.map(Some),
    }
}

fn shown(path: &Path) -> String {
    crate::fs::path::quoted(crate::fs::path::bytes(path))
}

/// Engines read the usual words for ENOENT and EACCES as the command's exit status 127 or 126.
fn explain(cause: &io::Error) -> String {
    match Errno::from_io_error(cause) {
        Some(Errno::NOENT) => "it is missing (ENOENT)".into(),
        Some(Errno::ACCESS) => "access is refused (EACCES)".into(),
        Some(Errno::NOSPC | Errno::DQUOT) => {
            "the disk is full. Nothing is lost: free some space and try again".into()
        }
        _ => cause.to_string(),
    }
}
