//! A libcuda inside an image. Container runtimes bring in the host's, but put it after the image's `LD_LIBRARY_PATH`.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::activate::{LD_LIBRARY_PATH, is_stubs_folder};
use crate::catalog::{HARDWARE, supports_forward};
use crate::doctor::machines::{ForwardDriver, Machine};
use crate::doctor::{Finding, Report};
use crate::image::{self, ForeignImage};
use crate::model::{Version, split_library};
use crate::process::Process;

const SONAME: &str = "libcuda.so.1";
/// A real libcuda has over 15 MiB. A stub has under 100 KiB, and `docker commit` leaves an empty file.
const MAX_STUB_BYTES: u64 = 1 << 20;

enum Libcuda {
    Stub,
    /// A forward-compatibility driver, or a copy of some host's.
    Driver(Version),
    Unknown,
}

fn identify(image: &ForeignImage, file: &Path) -> Libcuda {
    let real = image.file_system().real_path(file);
    let version = real.file_name().and_then(|name| split_library(name.to_str()?)?.1.parse::<Version>().ok());
    let size = image.size_of(file).unwrap_or(0);
    match version.filter(|version| version.parts().len() > 1) {
        _ if size == 0 || real.parent().is_some_and(is_stubs_folder) => Libcuda::Stub,
        Some(version) => Libcuda::Driver(version),
        None if size <= MAX_STUB_BYTES => Libcuda::Stub,
        None => Libcuda::Unknown,
    }
}

pub fn is_stub(image: &ForeignImage, file: &Path) -> bool {
    matches!(identify(image, file), Libcuda::Stub)
}

fn as_forward_driver(version: &Version, file: &Path, Machine { reading, .. }: &Machine) -> Option<ForwardDriver> {
    let cuda = HARDWARE.cuda_for_driver(version)?;
    let branch = reading.driver.as_ref().map(Version::major).or_else(|| HARDWARE.branch_for(reading.cuda?))?;
    let works =
        branch < version.major() && HARDWARE.runs_forward(cuda, branch) && reading.gpus.iter().all(supports_forward);
    works.then(|| ForwardDriver { cuda, folder: file.with_file_name(""), is_loaded: false })
}

/// Tells each machine which libcuda the image's programs get there. Returns what can't be known about that.
pub fn check(image: &ForeignImage, process: &Process, machines: &mut [Machine], report: &mut Report) -> Option<String> {
    let files = image.file_system();
    let on_path = |name| {
        process.path_list(LD_LIBRARY_PATH).into_iter().map(|entry| entry.join(name)).find(|it| files.is_file(it))
    };
    let Some(file) = on_path(SONAME) else {
        report.findings.extend(on_path("libcuda.so").filter(|file| is_stub(image, file)).map(|file| {
            let message = "A link stub of libcuda is on the image's library path. Programs that open libcuda.so, with no version, fail with error 34.";
            Finding::warning("driver-stub", file.display(), message, advise_removing(process, &file))
        }));
        offer_off_path(image, machines, report);
        return None;
    };
    let (at, fix) = (file.display(), advise_removing(process, &file));
    match identify(image, &file) {
        Libcuda::Unknown => return Some(format!("{at} hides the host's driver, and its version is unknown")),
        Libcuda::Stub => {
            let message =
                "A link stub of libcuda is on the image's library path, where it hides the host's driver (error 34).";
            report.findings.push(Finding::error("driver-stub", &at, message, fix));
            for machine in machines {
                machine.hidden_driver = Some(("driver-stub", format!("the stub {at} hides the host's driver")));
            }
        }
        Libcuda::Driver(version) => {
            report.lines.push(format!("Driver: {at} ({version}) is loaded in place of the host's"));
            let others = machines
                .iter_mut()
                .filter(|it| it.reading.has_driver() && it.reading.driver.as_ref() != Some(&version));
            let mut doubt = None;
            for machine in others {
                let stated = machine.reading.driver.as_ref();
                if let Some(forward) = as_forward_driver(&version, &file, machine) {
                    machine.forward = Some(ForwardDriver { is_loaded: true, ..forward });
                } else if stated.is_some_and(|it| it.major() == version.major() && !version.is_known_below(it)) {
                    doubt = Some(format!("{at} ({version}) hides the host's driver, which may be another version"));
                } else {
                    let message = format!(
                        "It hides the driver of {}, and doesn't work there (error 803 or 804).",
                        machine.name()
                    );
                    report.findings.push(Finding::error(
                        "driver-compat",
                        &at,
                        format!("The image has libcuda {version}. {message}"),
                        &fix,
                    ));
                    machine.hidden_driver =
                        Some(("driver-compat", format!("its libcuda {version} hides the host's driver")));
                }
            }
            return doubt;
        }
    }
    None
}

/// A forward-compatibility driver that isn't on the path hides nothing, and may help a driver that is too old.
fn offer_off_path(image: &ForeignImage, machines: &mut [Machine], report: &mut Report) {
    let files = image.file_system();
    let copies = image.paths().filter(|path| path.ends_with(SONAME) && files.is_file(path)).collect_vec();
    // cudapin's own images decide at each start.
    let is_automatic = |file: &Path| file.starts_with(image::PREFIX) && files.is_file(Path::new(image::CUDAPIN));
    for file in copies {
        let Libcuda::Driver(version) = identify(image, file) else { continue };
        let usage = if is_automatic(file) {
            "is used on nodes that need it"
        } else {
            "isn't on the library path, so it hides nothing"
        };
        report.lines.push(format!("Driver: {} ({version}) {usage}", file.display()));
        for machine in machines.iter_mut().filter(|machine| machine.forward.is_none()) {
            let forward = as_forward_driver(&version, file, machine);
            machine.forward = forward.map(|forward| ForwardDriver { is_loaded: is_automatic(file), ..forward });
        }
    }
}

fn advise_removing(process: &Process, file: &Path) -> String {
    let entries = process.path_list(LD_LIBRARY_PATH);
    let kept =
        entries.iter().filter(|entry| file.parent() != Some(entry)).map(PathBuf::as_path).map(Path::display).join(":");
    let assignment = crate::util::text::shell_word(&format!("{LD_LIBRARY_PATH}={kept}"));
    format!("Start the container with `--env {assignment}`, or build the image without that folder on the path.")
}
