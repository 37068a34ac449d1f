//! Real clients for the mocks.

use std::sync::LazyLock;

use super::authority_pem;
use crate::{Run, TOOLBOX, build_image};

/// The toolbox, with the mocks' authority among the image's own roots, as a public site's would be.
pub fn trusting_toolbox() -> Run {
    static IMAGE: LazyLock<String> = LazyLock::new(|| {
        let pem = authority_pem().replace('\n', "\\n");
        build_image(&format!(
            "FROM {TOOLBOX}\n\
             RUN printf -- '{pem}' | tee /mock.pem >>/etc/ssl/certs/ca-certificates.crt && \
                 if command -v java; then keytool -importcert -noprompt -cacerts -storepass changeit -file /mock.pem; fi\n"
        ))
    });
    Run::image(&IMAGE)
}

/// Commands that print the page at `$URL`, or fail, and that are given no setting of any kind.
pub const FETCHERS: [(&str, &str); 6] = [
    ("curl", r#"curl -fsS "$URL""#),
    (
        "urllib",
        r#"python3 -c 'import os, urllib.request as r; print(r.urlopen(os.environ["URL"]).read())'"#,
    ),
    (
        "httpx",
        r#"python3 -c 'import os, httpx; r = httpx.get(os.environ["URL"]); r.raise_for_status(); print(r.text)'"#,
    ),
    (
        "requests",
        r#"python3 -c 'import os, requests; r = requests.get(os.environ["URL"]); r.raise_for_status(); print(r.text)'"#,
    ),
    (
        "node",
        r#"node -e 'fetch(process.env.URL).then(r => r.text()).then(console.log)'"#,
    ),
    (
        "java",
        r#"cd /tmp; [ -e Get.class ] || {
             echo 'class Get { public static void main(String[] a) throws Exception {
               new java.net.URL(a[0]).openStream().transferTo(System.out); } }' >Get.java
             javac -J-XX:TieredStopAtLevel=1 Get.java
           }; java Get "$URL""#,
    ),
];
