//! The engine's hooks stay, but for those that would put something into the container.

use oci_spec::runtime::{Hook, Spec};

use crate::change::Changes;

/// Parts of the names of the hooks that add a GPU's devices and libraries.
const GPU: &[&str] = &["nvidia", "amd-container", "amd-ctk", "habana", "cdi-hook"];

pub(crate) fn drop_intruding(spec: &mut Spec, changes: &mut Changes) {
    let Some(mut hooks) = spec.hooks().clone() else {
        return;
    };
    let mut without =
        |name: &str, list: &Option<Vec<Hook>>, unwanted: fn(&Hook) -> bool, reason| {
            let (dropped, kept): (Vec<_>, Vec<_>) =
                list.iter().flatten().cloned().partition(unwanted);
            for hook in dropped {
                changes.record(&format!("hooks.{name}"), hook.path(), (), reason);
            }
            list.as_ref().map(|_| kept)
        };
    let gpu = "it would add a GPU, and the container gets no devices";
    hooks.set_prestart(without("prestart", hooks.prestart(), adds_gpu, gpu));
    hooks.set_create_runtime(without(
        "createRuntime",
        hooks.create_runtime(),
        adds_gpu,
        gpu,
    ));
    hooks.set_create_container(without(
        "createContainer",
        hooks.create_container(),
        adds_gpu,
        gpu,
    ));
    let unsealed = "it would run a program of the image before the seal";
    hooks.set_start_container(without(
        "startContainer",
        hooks.start_container(),
        |_| true,
        unsealed,
    ));
    spec.set_hooks(Some(hooks));
}

fn adds_gpu(hook: &Hook) -> bool {
    let name = hook
        .path()
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    GPU.iter().any(|part| name.contains(part))
}
