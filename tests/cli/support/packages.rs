//! Archives in each source's real layout, with the test doubles as their libraries.

use std::io::{Cursor, Write};
use std::sync::LazyLock;

use serde_json::{Value, json};
use zip::write::SimpleFileOptions;

use super::{doubles, sha256};

pub const ARCH: &str = std::env::consts::ARCH;
pub const SUBDIR: &str = if cfg!(target_arch = "aarch64") { "linux-aarch64" } else { "linux-64" };
pub const NVIDIA_PLATFORM: &str = if cfg!(target_arch = "aarch64") { "linux-sbsa" } else { "linux-x86_64" };
pub const SOURCES: [&str; 3] = ["conda-forge", "wheels", "nvidia"];

#[derive(Clone)]
pub enum Item {
    File(String, Vec<u8>),
    Link(String, String),
}

pub fn file(path: &str, bytes: impl AsRef<[u8]>) -> Item {
    Item::File(path.to_owned(), bytes.as_ref().to_vec())
}

#[derive(Clone)]
pub struct Archive {
    /// Its CUDA release. Empty for a package that belongs to none, such as cuDNN.
    pub cuda: String,
    pub component: &'static str,
    pub version: String,
    pub source: &'static str,
    pub folder: String,
    pub file: String,
    pub bytes: Vec<u8>,
}

impl Archive {
    pub fn record(&self) -> Value {
        json!({
            "arch": ARCH, "component": self.component, "version": self.version, "source": self.source, "folder": self.folder,
            "file": self.file, "size": self.bytes.len(), "sha256": sha256(&self.bytes), "glibc": "2.17",
            "for_cuda": (self.component == "cudnn").then_some(12),
        })
    }

    /// Its path on a mirror of all three sources.
    pub fn path(&self) -> String {
        format!("/{}/{}/{}", self.source, self.folder, self.file)
    }

    /// The same package, holding `items`.
    pub fn holding(mut self, items: &[Item]) -> Self {
        self.bytes = match self.source {
            "conda-forge" => {
                let packed = |items: &[Item]| zstd::encode_all(&tar(items)[..], 1).unwrap();
                let info = packed(&[file("info/licenses/LICENSE", "licence")]);
                zip(
                    &[file("metadata.json", "{}"), file("pkg-x.tar.zst", packed(items)), file("info-x.tar.zst", info)],
                    false,
                )
            }
            "wheels" => zip(items, true),
            _ => liblzma::encode_all(&tar(items)[..], 0).unwrap(),
        };
        self
    }
}

/// A package that the real conda accepts. `stem` is its file's name without `.conda`.
pub fn for_conda(stem: &str, index: &Value, items: &[Item]) -> Vec<u8> {
    let packed = |items: &[Item]| zstd::encode_all(&tar(items)[..], 1).unwrap();
    let info =
        [file("info/index.json", index.to_string()), file("info/paths.json", r#"{"paths": [], "paths_version": 1}"#)];
    let members = [
        file("metadata.json", r#"{"conda_pkg_format_version": 2}"#),
        file(&format!("pkg-{stem}.tar.zst"), packed(items)),
        file(&format!("info-{stem}.tar.zst"), packed(&info)),
    ];
    zip(&members, false)
}

/// Names are written unchecked, so that a test can include an unsafe path such as `../x`.
pub fn tar(items: &[Item]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for item in items {
        let mut header = tar::Header::new_gnu();
        let (name, bytes) = match item {
            Item::File(name, bytes) => (name, &bytes[..]),
            Item::Link(name, target) => {
                header.set_entry_type(tar::EntryType::Symlink);
                header.set_link_name_literal(target).unwrap();
                (name, &[][..])
            }
        };

        header.set_size(bytes.len() as u64);
        header.set_mode(0o755);
        if name.len() > 100 {
            builder.append_data(&mut header, name, bytes).unwrap();
            continue;
        }
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_cksum();
        builder.append(&header, bytes).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn zip(items: &[Item], deflate: bool) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let method = if deflate { zip::CompressionMethod::Deflated } else { zip::CompressionMethod::Stored };
    for item in items {
        if let Item::File(name, bytes) = item {
            writer.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
            writer.write_all(bytes).unwrap();
        }
    }
    writer.finish().unwrap().into_inner()
}

/// Bytes that don't compress, the same on every run.
pub fn noise(length: usize) -> Vec<u8> {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let words = std::iter::repeat_with(|| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state ^ (state >> 29)).to_le_bytes()
    });
    words.take(length / 8).collect::<Vec<_>>().concat()
}

fn build(source: &'static str, component: &'static str, (major, minor): (u32, u32), padding: usize) -> Archive {
    let series = format!("{major}.{minor}");
    let version =
        if component == "cublas" { format!("{series}.{}.8", doubles::CUBLAS_PATCH) } else { format!("{series}.127") };
    let double = |soname: String| (std::fs::read(doubles::path(&format!("{series}/{soname}"))).unwrap(), soname);
    let named = |name: &str| (b"left out".to_vec(), format!("{name}.so.{major}"));
    let mut libraries = vec![double(format!("lib{component}.so.{major}"))];
    libraries.extend(match component {
        "cudart" => vec![named("libOpenCL")],
        "cublas" => {
            vec![([series.as_bytes(), &noise(padding)].concat(), format!("libcublasLt.so.{major}")), named("libnvblas")]
        }
        _ => vec![double(format!("libnvrtc-builtins.so.{series}")), named("libnvrtc.alt")],
    });
    let (conda, wheel, nvidia) = match component {
        "cudart" => (format!("cuda-cudart_{SUBDIR}"), "cuda_runtime", "cuda_cudart"),
        "cublas" => ("libcublas".to_owned(), "cublas", "libcublas"),
        _ => ("cuda-nvrtc".to_owned(), "cuda_nvrtc", "cuda_nvrtc"),
    };
    let top = format!("{nvidia}-{NVIDIA_PLATFORM}-{version}-archive");
    let (folder, name, inside) = match source {
        "conda-forge" => {
            let folder = if component == "cudart" { "noarch" } else { SUBDIR };
            (folder.to_owned(), format!("{conda}-{version}-h0_1.conda"), format!("targets/{ARCH}-linux"))
        }
        "wheels" => {
            let name = format!("nvidia_{wheel}_cu12-{version}-py3-none-manylinux2014_{ARCH}.whl");
            (format!("nvidia-{}-cu12", wheel.replace('_', "-")), name, format!("nvidia/{wheel}"))
        }
        _ => (format!("{nvidia}/{NVIDIA_PLATFORM}"), format!("{top}.tar.xz"), top.clone()),
    };
    let mut items = vec![
        file(&format!("{inside}/include/{component}.h"), "left out"),
        file(&format!("{inside}/lib/lib{component}_static.a"), "left out"),
        file(&format!("{inside}/lib/stubs/lib{component}.so"), "left out"),
    ];
    for (bytes, soname) in libraries {
        let full = format!("{}.so.{version}", soname.split_once(".so").unwrap().0);
        if source == "wheels" {
            items.push(file(&format!("{inside}/lib/{soname}"), bytes));
            continue;
        }
        items.push(Item::Link(format!("{inside}/lib/{soname}"), format!("./{full}")));
        items.push(file(&format!("{inside}/lib/{full}"), bytes));
        if source == "conda-forge" {
            items.extend(
                [&soname, &full].map(|name| Item::Link(format!("lib/{name}"), format!("../{inside}/lib/{full}"))),
            );
        }
    }
    match source {
        "wheels" => {
            items.push(file(&format!("nvidia_{wheel}_cu12-{version}.dist-info/licenses/License.txt"), "licence"))
        }
        "nvidia" => items.push(file(&format!("{top}/LICENSE"), "licence")),
        _ => {}
    }
    Archive { cuda: format!("{series}.1"), component, version, source, folder, file: name, bytes: Vec::new() }
        .holding(&items)
}

/// CUDA 12.2.1 and 12.4.1 from every source.
pub fn all() -> Vec<Archive> {
    static ALL: LazyLock<Vec<Archive>> = LazyLock::new(|| {
        let of_series = |series| {
            SOURCES
                .into_iter()
                .flat_map(move |source| ["cudart", "cublas", "nvrtc"].map(|name| build(source, name, series, 4096)))
        };
        doubles::SERIES.into_iter().flat_map(of_series).collect()
    });
    ALL.clone()
}

pub fn find(source: &str, component: &str) -> Archive {
    all()
        .into_iter()
        .find(|archive| (archive.source, archive.component, &*archive.cuda) == (source, component, "12.4.1"))
        .unwrap()
}

/// conda-forge's cuBLAS for 12.4.1, large enough that its download takes four range requests.
pub fn large_cublas() -> Archive {
    static LARGE: LazyLock<Archive> = LazyLock::new(|| build("conda-forge", "cublas", (12, 4), 5 << 20));
    LARGE.clone()
}
