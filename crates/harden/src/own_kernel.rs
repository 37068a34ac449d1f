//! What a spec cannot have where each container has a kernel to itself: under gVisor, or in a virtual machine.

use agentrt_policy::Isolation;
use oci_spec::runtime::{Linux, LinuxNamespaceType as Type, Process, Spec};

use crate::change::Changes;
use crate::error::{Error, refuse};
use crate::facts::{Engine, Facts};
use crate::mounts::normal;

/// With these, a spec sets runsc's flags, even where runsc is told to take none from it.
const ANNOTATIONS: &str = "dev.gvisor.";
const CURE: &str = "leave it out, or use the isolation `native`";

/// How the reasons name the other kernel, and what it takes.
struct Kernel {
    place: &'static str,
    /// With less, it cannot start.
    least_memory: i64,
    /// For a limit below that.
    cure: &'static str,
}

impl Kernel {
    fn of(isolation: Isolation) -> Option<Self> {
        match isolation {
            Isolation::Native => None,
            Isolation::Gvisor => Some(Self {
                place: "under gVisor",
                least_memory: 32 << 20,
                cure: "allow 64 MiB more than the workload needs, or use the isolation `native`",
            }),
            Isolation::Vm => Some(Self {
                place: "in a virtual machine",
                least_memory: 384 << 20,
                cure: "allow 384 MiB more than the workload needs, or use the isolation `native`",
            }),
        }
    }
}

/// Call it when the namespaces have been hardened, so that only those of sealed containers have a path.
pub(crate) fn harden(
    spec: &mut Spec,
    linux: &mut Linux,
    isolation: Isolation,
    facts: &Facts<'_>,
    changes: &mut Changes,
) -> Result<(), Error> {
    let Some(kernel) = Kernel::of(isolation) else {
        return Ok(());
    };
    let place = kernel.place;
    share_no_namespace(linux, place, facts, changes)?;
    refuse_too_little_memory(linux, &kernel)?;
    if linux.time_offsets().iter().any(|all| !all.is_empty()) {
        let why = format!("{place} the container has no time namespace");
        return refuse("linux.timeOffsets", why, CURE);
    }
    let hooks = spec.hooks().as_ref();
    if let Some(hook) = hooks.and_then(|it| it.create_container().as_ref()?.first()) {
        return refuse(
            format!("the createContainer hook {}", hook.path().display()),
            format!("{place} no program of the host can enter the container's namespaces"),
            CURE,
        );
    }
    let reason = format!("{place} the workload has none of the host's memory nodes");
    let policy = changes.set("linux.memoryPolicy", linux.memory_policy(), None, &reason);
    linux.set_memory_policy(policy);

    if isolation == Isolation::Gvisor {
        drop_annotations(spec, changes);
        refuse_kernel_settings(linux)?;
        drop_masks(linux, changes)?;
        let reason = "gVisor has no personalities";
        linux.set_personality(changes.set("linux.personality", linux.personality(), None, reason));
    }
    Ok(())
}

/// The settings that only the host's kernel could apply to a process.
pub(crate) fn harden_process(process: &mut Process, isolation: Isolation, changes: &mut Changes) {
    let Some(Kernel { place, .. }) = Kernel::of(isolation) else {
        return;
    };
    let reason = &format!("{place} the host's kernel does not see the workload's processes");
    let profile = process.apparmor_profile().clone();
    let profile = profile.filter(|name| !name.is_empty());
    process.set_apparmor_profile(changes.set("process.apparmorProfile", &profile, None, reason));
    process.set_selinux_label(changes.set(
        "process.selinuxLabel",
        process.selinux_label(),
        None,
        reason,
    ));
    process.set_scheduler(changes.set("process.scheduler", process.scheduler(), None, reason));
    process.set_io_priority(changes.set("process.ioPriority", process.io_priority(), None, reason));
    let affinity = process.exec_cpu_affinity();
    process.set_exec_cpu_affinity(changes.set("process.execCPUAffinity", affinity, None, reason));
}

fn drop_annotations(spec: &mut Spec, changes: &mut Changes) {
    let Some(annotations) = spec.annotations_mut() else {
        return;
    };
    let mut dropped = Vec::from_iter(annotations.extract_if(|key, _| key.starts_with(ANNOTATIONS)));
    dropped.sort();
    for (key, value) in dropped {
        let reason = "agentrt alone sets gVisor up";
        changes.record(&format!("annotations[{key}]"), value, (), reason);
    }
}

fn share_no_namespace(
    linux: &mut Linux,
    place: &str,
    facts: &Facts<'_>,
    changes: &mut Changes,
) -> Result<(), Error> {
    // These engines give the members of every pod one ipc namespace, whether or not that is wanted.
    let makes_pods = matches!(facts.engine, Engine::Kubernetes { .. } | Engine::Podman);
    let why = &format!("{place} each container has a kernel of its own");
    for namespace in linux.namespaces_mut().iter_mut().flatten() {
        let kind = namespace.typ();
        let Some(path) = namespace.path().clone().filter(|_| kind != Type::Network) else {
            continue;
        };
        if kind == Type::Pid || kind == Type::Ipc && !makes_pods {
            return refuse(format!("to share the {kind} namespace"), why, CURE);
        }
        changes.record(&format!("linux.namespaces[{kind}]"), path, "private", why);
        namespace.set_path(None);
    }
    Ok(())
}

fn refuse_kernel_settings(linux: &Linux) -> Result<(), Error> {
    // The sockets are the host's, so the settings of the network keep their meaning.
    let mut sysctls = linux.sysctl().iter().flat_map(|all| all.keys());
    if let Some(name) = sysctls.find(|name| !name.starts_with("net")) {
        return refuse(format!("the sysctl {name}"), "gVisor has none such", CURE);
    }
    Ok(())
}

fn refuse_too_little_memory(linux: &Linux, kernel: &Kernel) -> Result<(), Error> {
    let limit = || linux.resources().as_ref()?.memory().as_ref()?.limit();
    match limit() {
        Some(bytes @ 1..) if bytes < kernel.least_memory => refuse(
            format!("a limit on memory of {} MiB", bytes >> 20),
            format!("{} the kernel's own memory counts against it", kernel.place),
            kernel.cure,
        ),
        _ => Ok(()),
    }
}

/// Engines list files of the host's /proc and /sys there, which the workload cannot reach.
fn drop_masks(linux: &mut Linux, changes: &mut Changes) -> Result<(), Error> {
    let is_kernels = |path: &&String| {
        ["/proc", "/sys"]
            .iter()
            .any(|it| normal(path.as_ref()).starts_with(it))
    };
    for (key, paths) in [
        ("linux.maskedPaths", linux.masked_paths()),
        ("linux.readonlyPaths", linux.readonly_paths()),
    ] {
        if let Some(path) = paths.iter().flatten().find(|path| !is_kernels(path)) {
            let cure = "use filesystem.hide or a read-only mount, or the isolation `native`";
            return refuse(
                format!("{path} in {key}"),
                "gVisor would pass over it",
                cure,
            );
        }
        if let Some(paths) = paths {
            changes.record(
                key,
                paths,
                (),
                "gVisor's /proc and /sys are its own, and tell nothing of the host",
            );
        }
    }
    linux.set_masked_paths(None).set_readonly_paths(None);
    Ok(())
}
