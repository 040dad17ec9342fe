//! The authorities that TLS trusts. OpenSSL reads them from a folder that is fixed when it's built, and a small base has none.

use std::path::{Path, PathBuf};

use super::Packed;
use super::tree::file_name;
use crate::error::Result;
use crate::image::Image;
use crate::image::data::Data;
use crate::image::files::{Layer, Node};
use crate::model::is_name_of;
use crate::process::Process;

const VARIABLE: &str = "SSL_CERT_FILE";
/// Where the distributions keep the bundle, and where their OpenSSL and uv's Python look for it.
const BUNDLES: [&str; 6] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    "/etc/pki/tls/cert.pem",
    "/usr/lib/ssl/cert.pem",
];

pub struct Certificates {
    /// What this machine trusts.
    bundle: Option<Data>,
    /// A packed OpenSSL isn't the system's, so it looks in a folder of its own that the image lacks.
    needs_variable: bool,
}

impl Packed {
    /// A conda environment needs nothing here: it has its own bundle, and its OpenSSL is given the new path.
    pub(super) fn find_certificates(&mut self, process: &Process) {
        let openssl: Vec<_> =
            self.libraries.iter().filter(|it| is_name_of("libcrypto", &file_name(&it.path))).collect();
        if openssl.is_empty() && !self.summary.has_venv() {
            return;
        }
        let is_systems =
            |path: &Path| ["/usr/lib", "/usr/lib64", "/lib", "/lib64"].iter().any(|it| path.starts_with(it));
        let candidates = process.path(VARIABLE).into_iter().chain(BUNDLES.map(PathBuf::from));
        self.certificates = Some(Certificates {
            bundle: candidates.filter(|path| path.is_file()).find_map(|path| Data::of_file(&path).ok()),
            needs_variable: openssl.iter().any(|library| !is_systems(&library.source)),
        });
    }
}

impl Image {
    /// A base's own bundle is preferred to this machine's.
    pub(super) fn add_certificates(&mut self, certificates: &Certificates) -> Result<()> {
        let in_base = BUNDLES.into_iter().find(|path| self.files.data(path).is_some());
        let bundle = in_base.unwrap_or(BUNDLES[0]);
        match (in_base, &certificates.bundle) {
            (Some(_), _) => {}
            (None, Some(data)) => self.files.put(bundle, Node::file(data.clone(), false, Layer::App))?,
            (None, None) => {
                self.warnings.push(format!(
                    "Neither the base nor this machine has TLS certificates, so HTTPS won't work in the image. Set {VARIABLE} to a bundle of them."
                ));
                return Ok(());
            }
        }
        BUNDLES.iter().try_for_each(|path| self.files.put_if_absent(path, Node::symlink(bundle, Layer::App)))?;
        if certificates.needs_variable {
            self.set_default(VARIABLE, bundle);
        }
        Ok(())
    }
}
