//! Podman passes `--runtime-flag` only for the command that was given it. So a plain
//! `podman restart` would start a strict container again under the default profile. The flags are
//! therefore kept in its bundle, a directory of Podman's that lasts as long as the container.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use agentrt_linux::{Context, file};
use agentrt_policy::Isolation;

use crate::error::{Error, Result};
use crate::prepare::Settings;

const FILE: &str = "agentrt-flags.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Kept {
    agentrt: u32,
    config_dir: PathBuf,
    data_dir: PathBuf,
    profile: Option<String>,
    allow: Vec<String>,
    #[serde(default)]
    end_to_end: Vec<String>,
    timeout: Option<String>,
    #[serde(default)]
    isolation: Option<Isolation>,
}

/// `settings` if any flag was given, and otherwise those of the container's last start.
pub(crate) fn recall(bundle: &Path, settings: &Settings) -> Result<Settings> {
    let path = bundle.join(FILE);
    if settings.has_flags {
        let Settings {
            config_dir,
            data_dir,
            profile,
            allow,
            end_to_end,
            timeout,
            isolation,
            ..
        } = settings.clone();
        let kept = Kept {
            agentrt: VERSION,
            config_dir,
            data_dir,
            profile,
            allow,
            end_to_end,
            timeout,
            isolation,
        };
        let json = serde_json::to_vec(&kept).at("write", &path)?;
        file::replace(&path, &json, 0o644).at("write", &path)?;
        return Ok(settings.clone());
    }
    let json = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(settings.clone()),
        read => read.at("read", &path)?,
    };
    let Ok(Kept {
        agentrt: VERSION,
        config_dir,
        data_dir,
        profile,
        allow,
        end_to_end,
        timeout,
        isolation,
    }) = serde_json::from_slice(&json)
    else {
        let cure = "pass its --runtime-flag options again";
        return Err(Error::Usage(format!(
            "cannot tell this container's flags from {}; {cure}",
            path.display()
        )));
    };
    Ok(Settings {
        config_dir,
        data_dir,
        profile,
        allow,
        end_to_end,
        timeout,
        isolation,
        ..settings.clone()
    })
}
