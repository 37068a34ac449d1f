//! Where a container's clients look for the roots that they trust. The session's authority has to be
//! in each of those places.

use std::path::{Path, PathBuf};

use oci_spec::runtime::Process;

use crate::facts::Probe;

/// Where Debian, Fedora, openSUSE and Alpine keep the certificates that they trust.
pub const SYSTEM_ROOTS: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// Each replaces its client's whole trust store.
pub(crate) const BUNDLE_VARIABLES: [&str; 13] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "HEX_CACERTS_PATH",
    "NIX_SSL_CERT_FILE",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
];
/// Their clients find the authority by another way, unless one of these is set.
pub(crate) const RARE_BUNDLE_VARIABLES: [&str; 9] = [
    "NPM_CONFIG_CAFILE",
    "npm_config_cafile",
    "YARN_CAFILE",
    "YARN_HTTPS_CA_FILE_PATH",
    "CONDA_SSL_VERIFY",
    "COMPOSER_CAFILE",
    "BUNDLE_SSL_CA_CERT",
    "PERL_LWP_SSL_CA_FILE",
    "HTTPS_CA_FILE",
];
/// It adds to Node's own roots.
pub(crate) const NODE_VARIABLE: &str = "NODE_EXTRA_CA_CERTS";
pub(crate) const JAVA_OPTION: &str = "-Djavax.net.ssl.trustStore=";
/// Directories whose entries may each be a JVM.
const JVM_DIRECTORIES: [&str; 4] = ["/usr/lib/jvm", "/usr/lib64/jvm", "/usr/java", "/opt/java"];
const MOST_JVMS: usize = 16;
/// Chromium reads roots through this library alone, from a database in the home directory.
const NSS_LIBRARIES: [&str; 4] = [
    "/usr/lib/x86_64-linux-gnu/libnss3.so",
    "/usr/lib/aarch64-linux-gnu/libnss3.so",
    "/usr/lib64/libnss3.so",
    "/usr/lib/libnss3.so",
];

/// The stores of an image that no variable can replace. Paths are the container's, with no symlink.
#[derive(Clone, Debug, Default)]
pub struct TrustStores {
    /// For clients such as GNU wget.
    pub system: Option<PathBuf>,
    pub java: Vec<PathBuf>,
    /// A directory, which need not exist.
    pub nss: Option<PathBuf>,
    /// Where `update-ca-certificates` finds the authority, if the workload can run that.
    pub local_authority: Option<PathBuf>,
}

impl TrustStores {
    pub(crate) fn of(process: &Process, home: &Path, probe: &dyn Probe) -> Self {
        let find = |path: &str| probe.image_file_path(path.as_ref());
        let mut jvms: Vec<PathBuf> = values(process, "JAVA_HOME").map(Into::into).collect();
        let on_the_path = values(process, "PATH").flat_map(|path| path.split(':'));
        for launcher in on_the_path.filter_map(|dir| find(&format!("{dir}/java"))) {
            jvms.extend(launcher.ancestors().nth(2).map(Into::into));
        }
        for directory in JVM_DIRECTORIES {
            jvms.extend(probe.image_entries(directory.as_ref()));
        }
        let within = ["lib/security/cacerts", "jre/lib/security/cacerts"];
        let stores = jvms
            .iter()
            .take(MOST_JVMS)
            .flat_map(|jvm| within.map(|it| jvm.join(it)));
        let mut java: Vec<_> = stores.filter_map(|it| probe.image_file_path(&it)).collect();
        java.sort();
        java.dedup();
        Self {
            system: SYSTEM_ROOTS.into_iter().find_map(find),
            java,
            local_authority: None,
            nss: (NSS_LIBRARIES.into_iter().find_map(find)).map(|_| home.join(".pki/nssdb")),
        }
    }
}

/// The files and directories in which the variables of `process` name roots.
pub fn named_roots(process: &Process) -> Vec<PathBuf> {
    let variables = BUNDLE_VARIABLES.iter().chain(&RARE_BUNDLE_VARIABLES);
    let variables = variables.chain(&[NODE_VARIABLE, "SSL_CERT_DIR", "GIT_SSL_CAPATH"]);
    let named = variables.flat_map(|name| values(process, name));
    let options = values(process, "JAVA_TOOL_OPTIONS").flat_map(str::split_whitespace);
    let mut paths: Vec<_> = (named.flat_map(|value| value.split(':')))
        .chain(options.filter_map(|option| option.strip_prefix(JAVA_OPTION)))
        .filter(|path| !path.is_empty() && !path.starts_with(agentrt_protocol::inside::DIRECTORY))
        .map(|path| process.cwd().join(path))
        .collect();
    paths.sort();
    paths.dedup();
    paths
}

pub(crate) fn values<'a>(process: &'a Process, name: &'a str) -> impl Iterator<Item = &'a str> {
    let entries = process.env().iter().flatten();
    entries.filter_map(move |entry| entry.strip_prefix(name)?.strip_prefix('='))
}
