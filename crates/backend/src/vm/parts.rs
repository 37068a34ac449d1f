//! Finding QEMU, virtiofsd and a kernel. The caller's `PATH` is not asked, as no variable sets policy.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use agentrt_linux::neutral;
use agentrt_policy::Vm;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

pub(super) const KVM: &str = "/dev/kvm";
pub(super) const WITHOUT_KVM: &str = "where KVM does not work, set `emulate = true` in the profile's `[vm]`, which is many times slower";

const QEMU: [&str; 2] = [
    "/usr/local/bin/qemu-system-x86_64",
    "/usr/bin/qemu-system-x86_64",
];
/// The one in /usr/lib/qemu of QEMU 7 and before is another program, with other flags.
const VIRTIOFSD: [&str; 5] = [
    "/usr/local/libexec/virtiofsd",
    "/usr/local/bin/virtiofsd",
    "/usr/libexec/virtiofsd",
    "/usr/lib/virtiofsd",
    "/usr/bin/virtiofsd",
];
const KERNEL_PREFIX: &str = "vmlinuz-";

/// Each path is canonical.
#[derive(Serialize, Deserialize)]
pub(super) struct Parts {
    pub qemu: PathBuf,
    pub virtiofsd: PathBuf,
    pub kernel: PathBuf,
    /// The kernel's directory of modules.
    pub modules: PathBuf,
    pub is_emulated: bool,
}

impl Parts {
    pub fn find(settings: &Vm) -> Result<Self> {
        if !cfg!(target_arch = "x86_64") {
            return Err(Error::NotInstalled(
                "the isolation `vm` needs QEMU's machine `microvm`, which only x86-64 has; use the isolation `gvisor`".into(),
            ));
        }
        let qemu = program("qemu", &settings.qemu, &QEMU, "qemu-system-x86")?;
        let virtiofsd = program("virtiofsd", &settings.virtiofsd, &VIRTIOFSD, "virtiofsd")?;
        let (kernel, modules) = match &settings.kernel {
            Some(path) => named_kernel(path)?,
            None => newest_kernel("/boot".as_ref()).ok_or_else(|| {
                not_installed("kernel", "with modules in /boot", "linux-image-cloud-amd64")
            })?,
        };
        if !settings.emulate
            && let Err(error) = File::options().read(true).write(true).open(KVM)
        {
            return Err(Error::Reported(format!(
                "the isolation `vm` needs KVM, and cannot open {KVM}: {}; turn virtualisation on and, without root, \
                 join the group `kvm`; {WITHOUT_KVM}",
                neutral(&error)
            )));
        }
        Ok(Self {
            qemu,
            virtiofsd,
            kernel,
            modules,
            is_emulated: settings.emulate,
        })
    }
}

fn not_installed(key: &str, place: &str, package: &str) -> Error {
    Error::NotInstalled(format!(
        "the isolation `vm` finds no {key} {place}; install one, such as Debian's package {package}, or name it in \
         the profile's `[vm] {key}`"
    ))
}

fn program(key: &str, named: &Option<PathBuf>, usual: &[&str], package: &str) -> Result<PathBuf> {
    let places = match named {
        Some(path) => vec![path.as_path()],
        None => usual.iter().map(Path::new).collect(),
    };
    let Some(path) = places
        .iter()
        .find_map(|it| it.canonicalize().ok().filter(|it| it.is_file()))
    else {
        let place = match named {
            Some(path) => format!("at {}", path.display()),
            None => "in /usr or /usr/local".into(),
        };
        return Err(not_installed(key, &place, package));
    };
    match path.metadata() {
        Ok(file) if file.permissions().mode() & 0o005 == 0o005 => Ok(path),
        _ => Err(Error::Reported(format!(
            "{} is not a program that every user may read and run, as the sandbox user must; `chmod 755` it, or name \
             another in the profile's `[vm] {key}`",
            path.display()
        ))),
    }
}

fn named_kernel(path: &Path) -> Result<(PathBuf, PathBuf)> {
    let Some(kernel) = path.canonicalize().ok().filter(|it| it.is_file()) else {
        let place = format!("at {}", path.display());
        return Err(not_installed("kernel", &place, "linux-image-cloud-amd64"));
    };
    match modules_of(&kernel) {
        Some(modules) => Ok((kernel, modules)),
        None => Err(Error::Reported(format!(
            "the kernel {} has no modules.dep; name it DIR/boot/{KERNEL_PREFIX}RELEASE, with its modules in \
             DIR/lib/modules/RELEASE, or put it into the directory of its modules",
            kernel.display()
        ))),
    }
}

fn newest_kernel(boot: &Path) -> Option<(PathBuf, PathBuf)> {
    let files = fs::read_dir(boot).ok()?.flatten();
    let kernels = files.filter_map(|file| {
        let kernel = file.path().canonicalize().ok()?;
        let modules = modules_of(&kernel)?;
        Some((kernel, modules))
    });
    // Of two with one version, a distribution's kernel for clouds has the fewest drivers, and boots soonest.
    kernels.max_by_key(|(_, modules)| {
        let release = modules.file_name().unwrap_or_default().to_string_lossy();
        let words = release.split(|it: char| !it.is_ascii_digit());
        let numbers: Vec<u64> = words.filter_map(|word| word.parse().ok()).collect();
        (numbers, release.contains("cloud"))
    })
}

fn modules_of(kernel: &Path) -> Option<PathBuf> {
    let name = kernel.file_name()?.to_str()?;
    let directory = kernel.parent()?;
    let mut places = Vec::new();
    if let Some(release) = name.strip_prefix(KERNEL_PREFIX) {
        let root = directory.parent()?;
        places.extend(["lib/modules", "usr/lib/modules"].map(|it| root.join(it).join(release)));
    }
    // Fedora and Arch keep a kernel among its modules.
    if name.starts_with("vmlinu") {
        places.push(directory.into());
    }
    let is_complete = |place: &PathBuf| place.join("modules.dep").is_file();
    places.into_iter().find(is_complete)
}

#[test]
fn the_newest_kernel_is_the_highest_release_that_has_modules() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path().canonicalize().unwrap();
    let boot = root.join("boot");
    fs::create_dir(&boot).unwrap();
    let install = |release: &str, has_modules: bool| {
        let modules = root.join("lib/modules").join(release);
        fs::create_dir_all(&modules).unwrap();
        fs::write(boot.join(format!("vmlinuz-{release}")), "").unwrap();
        fs::write(boot.join(format!("config-{release}")), "").unwrap();
        if has_modules {
            fs::write(modules.join("modules.dep"), "").unwrap();
        }
        newest_kernel(&boot).map(|(kernel, _)| kernel)
    };
    let kernel = |release: &str| Some(boot.join(format!("vmlinuz-{release}")));
    assert_eq!(install("7.0.0-1-amd64", false), None);
    assert_eq!(install("6.9.0-1-amd64", true), kernel("6.9.0-1-amd64"));
    assert_eq!(install("6.12.0-1-amd64", true), kernel("6.12.0-1-amd64"));
    let cloud = "6.12.0-1-cloud-amd64";
    assert_eq!(install(cloud, true), kernel(cloud));
}
