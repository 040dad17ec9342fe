//! The lock, and what was packed, as a CycloneDX bill of materials. It has no timestamp, so the same inputs give the same bytes.

use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use super::pack::{PackedFile, PackedPackage, PackedSummary};
use crate::model::{Arch, BasePin, LockedEnvironment, Package, Sha256, Source};
use crate::util::json::SortedKeys;

const NVIDIA_LICENCE: &str = "LicenseRef-NVIDIA-End-User-License-Agreement";
/// What a package URL must escape, such as the `+` in `2.6.0+cu124`.
const URL_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'~');

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Bom {
    bom_format: &'static str,
    spec_version: &'static str,
    serial_number: String,
    version: u32,
    metadata: Metadata,
    components: Vec<BomComponent>,
}

#[derive(Serialize)]
struct Metadata {
    tools: Tools,
    /// What the document as a whole describes.
    component: BomComponent,
}

#[derive(Serialize)]
struct Tools {
    components: Vec<BomComponent>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "kebab-case")]
enum BomComponent {
    Application {
        name: &'static str,
        version: &'static str,
    },
    Platform {
        name: &'static str,
        version: String,
        properties: Vec<Property>,
    },
    Container {
        bom_ref: &'static str,
        name: String,
        hashes: Vec<Hash>,
    },
    Library {
        bom_ref: String,
        name: String,
        version: String,
        purl: String,
        hashes: Vec<Hash>,
        licenses: Vec<Licence>,
    },
    /// A package of a packed environment. Its archive is gone, so it has no hash.
    #[serde(rename = "library")]
    Installed {
        bom_ref: String,
        name: String,
        version: String,
        purl: String,
    },
    /// A packed program or library, which belongs to no package that cudapin knows.
    File {
        bom_ref: String,
        name: String,
        hashes: Vec<Hash>,
    },
}

#[derive(Serialize)]
struct Property {
    name: &'static str,
    value: String,
}

#[derive(Serialize)]
#[serde(tag = "alg", content = "content")]
enum Hash {
    #[serde(rename = "SHA-256")]
    Sha256(Sha256),
}

#[derive(Serialize)]
struct Licence {
    expression: &'static str,
}

pub fn sbom(locked: &LockedEnvironment, base_pin: Option<&BasePin>, arch: Arch) -> String {
    with_packed(locked, base_pin, arch, &PackedSummary::default())
}

pub fn with_packed(
    locked: &LockedEnvironment,
    base_pin: Option<&BasePin>,
    arch: Arch,
    packed: &PackedSummary,
) -> String {
    let package_set = locked.package_set(arch);
    let packages = package_set.packages.iter().chain(base_pin.iter().flat_map(|pin| &pin.packages));
    let mut components: Vec<_> = packages.filter(|package| package.arch == arch).map(library).collect();
    // The default base is listed by its packages, and any other as one container.
    if let Some(pin) = base_pin.filter(|pin| pin.packages.is_empty()) {
        let hashes = Vec::from_iter(pin.digests.get(&arch).map(|blob| Hash::Sha256(blob.sha256)));
        components.push(BomComponent::Container { bom_ref: "base", name: pin.base.clone(), hashes });
    }
    for environment in &packed.environments {
        let packages = environment.packages.iter().unique_by(|package| installed_url(package));
        components.extend(packages.map(|package| BomComponent::Installed {
            bom_ref: format!("{}:{}", environment.path.display(), installed_url(package)),
            name: package.name.clone(),
            version: package.version.clone(),
            purl: installed_url(package),
        }));
    }
    components.extend(packed.files.iter().map(|PackedFile { path, sha256 }| BomComponent::File {
        bom_ref: path.display().to_string(),
        name: path.file_name().unwrap_or_default().display().to_string(),
        hashes: vec![Hash::Sha256(*sha256)],
    }));
    let cudapin = BomComponent::Application { name: "cudapin", version: env!("CARGO_PKG_VERSION") };
    let cuda = BomComponent::Platform {
        name: "cuda",
        version: locked.cuda.to_string(),
        properties: vec![Property { name: "cudapin:arch", value: arch.to_string() }],
    };
    let bom = Bom {
        bom_format: "CycloneDX",
        spec_version: "1.5",
        serial_number: serial_number((locked.cuda, &components)),
        version: 1,
        metadata: Metadata { tools: Tools { components: vec![cudapin] }, component: cuda },
        components,
    };
    serde_json::to_string_pretty(&SortedKeys(bom)).expect("plain data")
}

/// A UUID derived from `content`, since a random one would change the image on every build.
fn serial_number(content: impl Serialize) -> String {
    let json = serde_json::to_vec(&SortedKeys(content)).expect("plain data");
    let id = hex::encode(super::uuid(blake3::hash(&json)));
    format!("urn:uuid:{}-{}-{}-{}-{}", &id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..])
}

fn library(package: &Package) -> BomComponent {
    let definition = package.component.definition();
    BomComponent::Library {
        bom_ref: format!("{}/{}", package.component, package.file),
        name: definition.name.clone(),
        version: package.version.to_string(),
        purl: package_url(package),
        hashes: vec![Hash::Sha256(package.sha256)],
        licenses: vec![Licence { expression: definition.licence.as_deref().unwrap_or(NVIDIA_LICENCE) }],
    }
}

fn installed_url(PackedPackage { name, version, build }: &PackedPackage) -> String {
    let [name, version] = [name, version].map(|text| utf8_percent_encode(text, URL_ESCAPES));
    match build {
        Some(build) => format!("pkg:conda/{name}@{version}?build={}", utf8_percent_encode(build, URL_ESCAPES)),
        None => format!("pkg:pypi/{name}@{version}"),
    }
}

fn package_url(package: &Package) -> String {
    let Package { version, file, folder, sha256, .. } = package;
    let name = package.name();
    match package.source {
        Source::CondaForge => {
            // The file is `name-version-build.conda`. Its version can differ from the component's.
            let mut from_end = file.trim_end_matches(".conda").rsplit('-');
            let build = from_end.next().unwrap_or_default();
            let conda_version = from_end.next().unwrap_or_default();
            format!("pkg:conda/{name}@{conda_version}?build={build}&channel=conda-forge&subdir={folder}&type=conda")
        }
        Source::Wheels => {
            // The file is `name-version-tags.whl`. Its version keeps a suffix such as `.post1`; the component's doesn't.
            let wheel_version = file.split('-').nth(1).unwrap_or_default();
            format!("pkg:pypi/{}@{wheel_version}?file_name={file}", package.wheel_project())
        }
        Source::Nvidia => format!("pkg:generic/nvidia/{name}@{version}?checksum=sha256:{sha256}"),
    }
}
