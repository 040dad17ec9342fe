//! Fuzz targets for the parsers. `fuzz/run` builds this with coverage, and `FUZZ_TARGET` names one of them.

#![no_main]

use std::fmt::{Debug, Display};
use std::io::Cursor;
use std::path::Path;
use std::str::FromStr;
use std::sync::LazyLock;

use cudapin::fuzz::*;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("reports") => reports,
    Ok("versions") => versions,
    Ok("elf") => elf_files,
    Ok("archives") => archives,
    Ok("sif") => sif,
    Ok("environments") => environments,
    Ok("pins") => pins,
    Ok("sources") => sources,
    Ok("relocation") => relocation,
    Ok("yaml") => yaml,
    _ => panic!("set FUZZ_TARGET to one of the targets that fuzz/run lists"),
});
static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::built_in);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));

/// Whatever is read can be saved, and then reads the same.
fn reports(bytes: &[u8]) {
    let Ok(readings) = parse_targets(Path::new("report"), &String::from_utf8_lossy(bytes)) else { return };
    let saved = serde_json::to_string(&to_file(&readings)).unwrap();
    let again = parse_targets(Path::new("saved"), &saved).unwrap_or_else(|error| panic!("{error}: {saved}"));
    assert_eq!(again.len(), readings.len());
}

fn versions(bytes: &[u8]) {
    fn survives_printing<T: FromStr + Display + PartialEq + Debug>(text: &str) -> Option<T> {
        let value: T = text.parse().ok()?;
        assert_eq!(value.to_string().parse::<T>().ok().as_ref(), Some(&value), "{text:?}");
        Some(value)
    }
    let text = &String::from_utf8_lossy(bytes);
    survives_printing::<Version>(text).map(|version| version.as_release());
    survives_printing::<CudaVersion>(text);
    survives_printing::<ReleaseVersion>(text);
    survives_printing::<CudaRange>(text).map(|range| range.contains(CATALOG.releases()[0].cuda));
    survives_printing::<Capability>(text).map(Capability::sm);
    let _ = (text.parse::<DriverSpec>(), text.parse::<GpuSpec>(), text.parse::<FrameworkSpec>(), major_of(text));
}

/// A file that takes an rpath then has it, needs what it did, and takes no second change.
fn elf_files(bytes: &[u8]) {
    let _ = (GpuCode::read(Cursor::new(bytes)).to_string(), imports(Cursor::new(bytes)), parse_cache(bytes));
    let _ = (symbol_versions(Cursor::new(bytes)), use_standard_loader(Cursor::new(bytes)));
    let before = needs(Cursor::new(bytes));
    let set = |bytes: &[u8]| set_rpath(Cursor::new(bytes), |_| vec![b"/new".to_vec()]);
    let Ok(patches) = set(bytes) else { return };
    let mut edited = bytes.to_vec();
    for Patch(offset, bytes) in patches {
        let range = offset as usize..offset as usize + bytes.len();
        edited.resize(edited.len().max(range.end), 0);
        edited[range].copy_from_slice(&bytes);
    }
    let after = needs(Cursor::new(&edited)).unwrap();
    assert_eq!((after.rpath.as_deref(), after.libraries), (Some("/new"), before.unwrap().libraries));
    assert!(set(&edited).unwrap().is_empty());
}

/// Nothing is written, and no link leads, outside the package's folder. Each line is an entry: `path` or `path>target`.
fn archives(bytes: &[u8]) {
    static PACKAGES: LazyLock<Vec<Package>> = LazyLock::new(|| {
        let kinds: std::collections::BTreeMap<_, _> =
            CATALOG.packages().map(|package| ((package.component, package.source), package)).collect();
        kinds.into_values().map(|package| Package { headers: true, ..package.clone() }).collect()
    });
    let Some((pick, lines)) = bytes.split_first() else { return };
    let mut tar = tar::Builder::new(Vec::new());
    for line in lines.split(|byte| *byte == b'\n').take(12) {
        let (mut parts, mut header) = (line.splitn(2, |byte| *byte == b'>'), tar::Header::new_gnu());
        let (path, target) = (parts.next().unwrap_or_default(), parts.next());
        let fields = header.as_old_mut();
        for (field, text) in [(&mut fields.name, path), (&mut fields.linkname, target.unwrap_or_default())] {
            field.iter_mut().zip(text).for_each(|(slot, byte)| *slot = *byte);
        }
        header.set_entry_type(target.map_or(tar::EntryType::Regular, |_| tar::EntryType::Symlink));
        header.set_size(0);
        header.set_cksum();
        tar.append(&header, &[][..]).unwrap();
    }
    let outer = tempfile::tempdir().unwrap();
    let root = outer.path().join("a/b");
    let mut collector = Collector::new(&PACKAGES[usize::from(*pick) % PACKAGES.len()], &root);
    let contents = collector.add_tar(&tar.into_inner().unwrap()[..]).and_then(|()| collector.finish());
    assert!(walk(outer.path()).iter().all(|(path, metadata)| path.starts_with(&root) && metadata.is_file()));
    for (name, target) in contents.map(|contents| contents.links).unwrap_or_default() {
        let link = root.join(name);
        let made =
            std::fs::create_dir_all(link.parent().unwrap()).and_then(|()| std::os::unix::fs::symlink(target, &link));
        assert!(made.is_err() || link.canonicalize().unwrap().starts_with(&root), "{}", link.display());
    }
}

/// A rewritten script names the new interpreter, and a binary file keeps its length.
fn relocation(bytes: &[u8]) {
    if let Some(shebang) = Shebang::parse(bytes) {
        assert!(shebang.with_interpreter(Path::new("/p")).starts_with(b"#!/p"));
    }
    let mut moves = Moves::default();
    moves.add(Path::new("/env"), Path::new("/opt/pack/env"));
    moves.add(Path::new("/home/me/project/env"), Path::new("/opt/pack/env"));
    if let Relocated::Changed(moved) = moves.in_file(&Data::Bytes(bytes.to_vec())).unwrap() {
        assert!(!bytes.contains(&0) || moved.head(u64::MAX).unwrap().len() == bytes.len());
    }
}

fn in_file(bytes: &[u8], read: impl FnOnce(&Path, &Path)) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("input"), bytes).unwrap();
    read(&folder.path().join("input"), folder.path());
}

fn sif(bytes: &[u8]) {
    in_file(bytes, |file, scratch| {
        let _ = Base::from_path(file, Arch::X86_64, scratch, &Silent);
        if let Ok(image) = ForeignImage::open(file, Arch::X86_64, scratch, &Silent) {
            image.paths().for_each(|path| drop(image.file_system().head(path, 1 << 20)));
        }
    });
}

/// The bytes are every file that is read in a Python environment.
fn environments(bytes: &[u8]) {
    let root = tempfile::tempdir().unwrap();
    let in_site =
        ["torch/version.py", "torch-2.6.0.dist-info/METADATA", "nvidia_cublas_cu12-12.4.5.8.dist-info/RECORD"];
    let in_site = in_site.map(|name| root.path().join("lib/python3.11/site-packages").join(name));
    let in_root = ["pyvenv.cfg", "conda-meta/cudnn-9.1.0.70-h0_0.json"].map(|name| root.path().join(name));
    for path in in_site.into_iter().chain(in_root) {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    let _ = Environment::at(root.path()).unwrap().own_cuda().facts.consumer("./.venv", None);
}

/// Whatever a file pins can be recorded in a lock.
fn pins(bytes: &[u8]) {
    for format in [PinFormat::Requirements, PinFormat::Conda, PinFormat::UvLock, PinFormat::PyLock] {
        let file = PinFile { path: Path::new("/nonexistent/pins"), format, archs: Arch::ALL };
        if let Ok(pinned) = file.evaluate(&Process::default(), &String::from_utf8_lossy(bytes)) {
            let _ = pinned.facts.consumer("./pins", None).map(|consumer| serde_json::to_string(&consumer).unwrap());
        }
    }
}

/// The first byte chooses the language, and the rest is a source tree's only file.
fn sources(bytes: &[u8]) {
    const NAMES: [&str; 7] = ["a.cu", "CMakeLists.txt", "Makefile", "build.rs", "a.rs", "Cargo.toml", "Cargo.lock"];
    let Some((pick, text)) = bytes.split_first() else { return };
    let root = tempfile::tempdir().unwrap();
    std::fs::write(root.path().join(NAMES[usize::from(*pick) % NAMES.len()]), text).unwrap();
    SourceNeeds::of(&Process::default(), root.path()).unwrap();
}

fn yaml(bytes: &[u8]) {
    in_file(bytes, |file, _| {
        let _ = Config::read(file);
        for saved in WholeLock::read(file).map(|lock| lock.entries).unwrap_or_default() {
            let LockFile { environment: lock, image } = saved.file;
            let package_set = lock.package_set(lock.install_arch());
            let _ = (package_set.id(), package_set.arch(), sbom(&lock, image.as_ref(), package_set.arch()));
            let _ = warnings(lock.cuda, lock.compatibility, &lock.request, &lock.targets, &lock.packages);
        }
    });
}
