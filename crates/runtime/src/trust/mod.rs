//! Has a container's clients trust the session's authority, beside every root that they trusted before.

mod certificates;
mod java;
mod nss;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};

use agentrt_harden::{SYSTEM_ROOTS, TrustStores};
use agentrt_linux::fd::proc_path;
use agentrt_linux::{Context, Root};
use agentrt_protocol::inside::{AUTHORITY, TRUST_BUNDLE, TRUST_EXTRAS, TRUST_STORE};

use crate::error::Result;
use crate::files::{self, put};
use crate::gate;
use certificates::{Certificate, find, to_pem};

/// So many files of a directory that a variable names are read.
const MOST_FILES: usize = 1000;
const NSS_DATABASE: &str = "cert9.db";

/// A container whose mounts are final.
pub(crate) struct Site {
    pub own_dir: PathBuf,
    pub pid: i32,
    /// The control socket of the warden that has its gate.
    pub gate: PathBuf,
}

/// What a container's clients trust before the gate's authority is added.
pub(crate) struct Roots {
    /// Those of the image's NSS database.
    browsers: Vec<Certificate>,
    /// Those, and what the first process's own variables name.
    extras: Vec<Certificate>,
    all: Vec<Certificate>,
}

/// Opens the file that [`Site::furnish`] will fill with all the roots, so that a gate can be given it before.
pub(crate) fn reserve_bundle(own_dir: &Path) -> Result<File> {
    let path = files::directory(own_dir).join(TRUST_BUNDLE);
    put(&path, b"")?;
    Ok(File::open(&path).at("open", &path)?)
}

impl Site {
    /// Reads the roots of the image's `stores`, and those at `named`.
    pub fn gather(
        &self,
        image: Option<&Root>,
        stores: &TrustStores,
        named: &[PathBuf],
    ) -> Result<Roots> {
        let view = self.view()?;
        let in_image = |path: &Path| {
            image
                .and_then(|it| it.read(path))
                .map_or(Vec::new(), |file| find(&file))
        };
        let in_nss = stores
            .nss
            .iter()
            .flat_map(|dir| in_image(&dir.join(NSS_DATABASE)));
        let browsers: Vec<_> = in_nss.collect();
        let extras = distinct([browsers.clone(), read_named(&view, named)].concat());
        // An image without roots has clients that bring their own, which the variables will displace.
        let system = image
            .and_then(system_roots)
            .or_else(|| system_roots(&Root::open("/").ok()?));
        let javas = stores.java.iter().flat_map(|store| in_image(store));
        // The caller may have mounted a bundle of their own over the image's.
        let others = system
            .into_iter()
            .chain(system_roots(&view))
            .flatten()
            .chain(javas);
        // A writable image still has the authority of the container's last start.
        let former = stores
            .local_authority
            .as_deref()
            .map(in_image)
            .unwrap_or_default();
        let others = others.filter(|root| !former.contains(root));
        let all = distinct(extras.iter().cloned().chain(others).collect());
        Ok(Roots {
            browsers,
            extras,
            all,
        })
    }

    /// Fills the files that the variables name, and the covers of the image's `stores`.
    pub fn furnish(&self, authority: &str, roots: Roots, stores: &TrustStores) -> Result<()> {
        // The authority comes first, where no flaw further down can hide it.
        let ours = find(authority.as_bytes());
        let after_ours =
            |others: Vec<Certificate>| Vec::from_iter(ours.iter().cloned().chain(others));
        let all = after_ours(roots.all);
        let bundle = to_pem(&all);
        let key_store = java::key_store(&all);
        let extras = to_pem(&after_ours(roots.extras));
        // All is written in place, as the gate has the bundle open, and the covers are mounted already.
        put(&self.file(AUTHORITY), authority.as_bytes())?;
        put(&self.file(TRUST_BUNDLE), bundle.as_bytes())?;
        put(&self.file(TRUST_STORE), &key_store)?;
        put(&self.file(TRUST_EXTRAS), extras.as_bytes())?;
        let cover = |store: &PathBuf| self.own_dir.join(store.strip_prefix("/").unwrap_or(store));
        if let Some(store) = &stores.system {
            put(&cover(store), bundle.as_bytes())?;
        }
        if let Some(store) = &stores.local_authority {
            put(&cover(store), authority.as_bytes())?;
        }
        for store in &stores.java {
            put(&cover(store), &key_store)?;
        }
        if let Some(directory) = &stores.nss {
            write_nss(&self.view()?, directory, &after_ours(roots.browsers))
                .at("write roots to", directory)?;
        }
        Ok(())
    }

    /// Adds the roots that an exec's own variables `named`.
    pub fn extend(&self, named: &[PathBuf]) -> Result<()> {
        if named.is_empty() && self.file(TRUST_EXTRAS).exists() {
            return Ok(());
        }
        let view = self.view()?;
        let read = |name| fs::read(self.file(name)).ok().map(|file| find(&file));
        let known = read(TRUST_EXTRAS);
        let named = read_named(&view, named);
        if known
            .as_ref()
            .is_some_and(|known| named.iter().all(|root| known.contains(root)))
        {
            return Ok(());
        }
        // A container that the first release started may have none of the files.
        let all = read(TRUST_BUNDLE)
            .or_else(|| system_roots(&view))
            .unwrap_or_default();
        let extras = distinct([known.or(read(AUTHORITY)).unwrap_or_default(), named].concat());
        let all = distinct([all, extras.clone()].concat());
        // A client that runs meanwhile sees whole files.
        files::replace(&self.file(TRUST_BUNDLE), to_pem(&all).as_bytes())?;
        files::replace(&self.file(TRUST_STORE), &java::key_store(&all))?;
        files::replace(&self.file(TRUST_EXTRAS), to_pem(&extras).as_bytes())?;
        self.tell_the_gate();
        Ok(())
    }

    /// For a gate that was there before the bundle.
    pub fn tell_the_gate(&self) {
        // The previous release's gate takes no roots, and goes on with those that it has.
        if let Err(error) = gate::trust(&self.gate, &self.file(TRUST_BUNDLE)) {
            tracing::debug!(%error, "the gate did not take the roots");
        }
    }

    fn file(&self, name: &str) -> PathBuf {
        files::directory(&self.own_dir).join(name)
    }

    /// What the workload sees, mounts and all.
    fn view(&self) -> Result<Root> {
        Ok(Root::of_process(self.pid).or_cannot("look into the container")?)
    }
}

fn system_roots(root: &Root) -> Option<Vec<Certificate>> {
    let mut bundles = SYSTEM_ROOTS
        .iter()
        .filter_map(|path| root.read(path.as_ref()));
    bundles.next().map(|bundle| find(&bundle))
}

fn read_named(view: &Root, named: &[PathBuf]) -> Vec<Certificate> {
    let files = named.iter().flat_map(|path| {
        view.entries(path)
            .into_iter()
            .take(MOST_FILES)
            .chain([path.clone()])
    });
    // Some of the kernel's files never end, and reading others has effects.
    let is_ordinary = |path: &PathBuf| {
        ["/proc", "/sys", "/dev"]
            .iter()
            .all(|it| !path.starts_with(it))
    };
    let files = files
        .filter_map(|path| view.resolve(&path).ok())
        .filter(is_ordinary);
    files
        .filter_map(|path| view.read(&path))
        .flat_map(|file| find(&file))
        .collect()
}

fn distinct(mut certificates: Vec<Certificate>) -> Vec<Certificate> {
    let mut seen = BTreeSet::new();
    let is_new: Vec<_> = certificates.iter().map(|it| seen.insert(it)).collect();
    let mut is_new = is_new.into_iter();
    certificates.retain(|_| is_new.next() == Some(true));
    certificates
}

/// `directory` is a new tmpfs of the sandbox user's, and no workload runs yet.
fn write_nss(view: &Root, directory: &Path, roots: &[Certificate]) -> std::io::Result<()> {
    let directory = view.handle(&view.resolve(directory)?)?;
    let owner = rustix::fs::fstat(&directory)?;
    let mut file = File::create_new(proc_path(&directory).join(NSS_DATABASE))?;
    file.write_all(&nss::database(roots))?;
    fchown(&file, Some(owner.st_uid), Some(owner.st_gid))
}
